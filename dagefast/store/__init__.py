"""Fitted state on disk and in pickles. docs/reference/model-file.md gives the format.

Pickles of format version 1 name their classes by the module paths below. Such a module that no
longer exists is made up on import. One that still exists must keep the names listed for it.
"""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each class's name was its tag.
TAGS_BY_MODULE: dict[str, tuple[str, ...]] = {
    "dagefast.auto.assessment": ("Assessment",),
    "dagefast.auto.blend": ("Voice",),
    "dagefast.auto.blended": ("Blend",),
    "dagefast.auto.committee": ("Committee",),
    "dagefast.auto.crowd": ("Crowd",),
    "dagefast.auto.estimator": ("AutoLabeler",),
    "dagefast.auto.methods": ("KernelRule", "LinearRule", "NeighbourRule"),
    "dagefast.auto.network": ("Network",),
    "dagefast.auto.scene": ("Views",),
    "dagefast.auto.trust": (),
    "dagefast.auto.trust.accuracy": ("Audit", "Estimate"),
    "dagefast.auto.trust.calibration": ("Calibration",),
    "dagefast.auto.trust.novelty": ("Novelty",),
    "dagefast.auto.verdict": ("Junction",),
    "dagefast.auto.views": ("Projection", "Reshaping"),
    "dagefast.dage.backbones": ("GaussianNoise", "InputLinear"),
    "dagefast.dage.estimator": ("DAGE",),
    "dagefast.dage.inputs": ("FeatureView",),
    "dagefast.dage.networks": ("Blueprint", "TextNetwork", "TwoBranches"),
    "dagefast.dage.preprocess": ("FeaturePreprocessor", "ImagePreprocessor"),
    "dagefast.encode.columns": ("Column",),
    "dagefast.encode.embedder": ("Embedder",),
    "dagefast.encode.encoder": ("Encoder",),
    "dagefast.encode.images": ("ImageScaling",),
    "dagefast.encode.scaling": ("Scaling",),
    "dagefast.encode.splits": ("LabeledKFold",),
    "dagefast.encode.words": ("Vocabulary",),
    "dagefast.ops._rows": ("Rows",),
    "dagefast.pglearn.estimator": ("PGLearn",),
    "dagefast.pglearn.graph": ("Kernel",),
    "dagefast.pglearn.model": ("GraphModel",),
    "dagefast.pglearn.nodes": ("Nodes",),
    "dagefast.pglearn.views": ("UnitLength",),
}


class _MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in TAGS_BY_MODULE else None

    def exec_module(self, module: ModuleType) -> None:
        from dagefast.store.schema import class_for  # which `import dagefast` must not wait for

        vars(module).update({tag: class_for(tag) for tag in TAGS_BY_MODULE[module.__name__]})


def install_moved_modules() -> None:
    """Make the moved modules importable. Being the last finder, ours hides no real module."""
    sys.meta_path.append(_MovedModules())
