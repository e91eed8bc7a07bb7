"""What is installed, and what will run."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from dagefast import __version__
from dagefast.ops import _backend, _threads


def info() -> dict[str, Any]:
    """Describe the back end.

    ``cpu`` is the instruction set in use: "avx512", "avx2", "neon", "baseline", or "reference"
    for plain PyTorch. ``cpu_available`` lists those that this machine can run, fastest first.
    """
    libraries = ("torch", "numpy", "scipy", "scikit-learn", "pandas")
    return {
        "cpu": _backend.current_name(),
        "cpu_available": _backend.available(),
        "threads": _threads.kernel_threads(),
        "cuda_built": False,
        "cuda_available": torch.cuda.is_available(),
        "versions": {
            "dagefast": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in libraries},
        },
    }
