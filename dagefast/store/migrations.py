"""The version of the format of fitted state, and how older state is converted when it is opened.

Model files and pickles take the same steps: each object is converted after its parts have been.
No other module knows an old name, or that a part may be missing.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from string import Template
from typing import Any

import numpy as np
import torch

from dagefast.exceptions import InputError

Fields = dict[str, Any]
Build = Callable[..., Any]  # takes the name of a class, and its fields as keywords

VERSION = 8

# By the tags of versions 1 to 6: the class's name now, and its renamed fields as old=new.
_ESTIMATOR = {"_encoder": "encoder_", "_labeled": "labeled_indices_"}
_NETWORK = {"blueprint": "config"}
_RENAMED: dict[str, tuple[str, dict[str, str]]] = {
    "AutoLabeler": (
        "AutoLabeler",
        dict(_ESTIMATOR, _blend="_ensemble", _assessment="_diagnostics"),
    ),
    "PGLearn": ("PGLearn", dict(_ESTIMATOR, _scaling="_standardizer", _model="_classifier")),
    "DAGE": (
        "DAGE",
        dict(
            _ESTIMATOR,
            _preprocess="_preprocessor",
            _smoothing="_smoothing_mu",
            blueprint="network_config",
        ),
    ),
    "Rows": ("Matrix", {"width": "n_features", "pattern": "csr_index"}),
    "Encoder": ("Encoder", {"picture": "image_shape"}),
    "Column": ("Column", {"unreadable": "n_unparsed"}),
    "Scaling": ("Standardizer", {"one_unit": "common_unit"}),
    "Reshaping": ("FeatureTransform", {}),
    "UnitLength": ("L2Normalizer", {"zero": "origin"}),
    "Projection": ("PCA", {}),
    "Views": ("ViewTransformer", {"projection": "pca"}),
    "Kernel": ("RBFAffinity", {"sharpness": "gamma"}),
    "Nodes": ("NeighbourIndex", {"kernel": "affinity"}),
    "GraphModel": (
        "GraphClassifier",
        {
            "nodes": "index",
            "view": "normalizer",
            "reach": "max_sq_distance",
            "distributions": "proba",
        },
    ),
    "NeighbourRule": ("KNNPredictor", {"shares": "proba"}),
    "LinearRule": ("LinearPredictor", {"slopes": "coef", "offsets": "intercept"}),
    "KernelRule": ("KernelRidgePredictor", {"centres": "support_vectors", "duals": "dual_coef"}),
    "QuadraticRule": ("QuadraticPredictor", {}),
    "ForestRule": ("ForestPredictor", {}),
    "UserModel": ("UserPredictor", {}),
    "Calibration": (
        "TemperatureScaling",
        {"sharpness": "inverse_temperature", "noise": "label_noise"},
    ),
    "Outliers": ("OutlierDetector", {}),
    "HeldOut": ("HeldOutLabels", {}),
    "Estimate": ("AccuracyEstimate", {}),
    "Audit": (
        "BaselineComparison",
        {"ours": "ensemble", "alone": "baseline", "judges": "n_validation"},
    ),
    "FeatureView": ("InputScaler", {}),
    "FeaturePreprocessor": ("FeaturePreprocessor", {"scaling": "standardizer", "view": "scaler"}),
    "Blueprint": (
        "NetworkConfig",
        {
            "shape": "input_shape",
            "hidden": "hidden_shape",
            "classes": "n_classes",
            "anchors": "n_anchors",
        },
    ),
    "TwoBranches": ("TwoBranches", _NETWORK),
    "TextNetwork": ("TextNetwork", _NETWORK),
    "SummedBranches": ("SummedBranches", _NETWORK),
    "AnchorScoreNetwork": ("AnchorScoreNetwork", _NETWORK),
}
_NEW_FIELD_NAMES = dict(_RENAMED.values())

# Their classes are gone. Their fields are read once more, to assemble an AutoLabeler's `Model`.
RETIRED = (
    *("Blend", "Committee", "Voice", "Junction", "Crowd", "GivenGraph", "Network", "UserModels"),
    *("Novelty", "Assessment", "FitState", "TrainingNodes"),
)

_TITLES_OF_VERSION_1 = {
    "learned": "the learned graph",
    "spreading plain": "spreading over rows $plain",
    "spreading shaped": "spreading over rows $shaped",
    "spreading whitened": "spreading over whitened rows",
    "poisson shaped": "Poisson learning over rows $shaped",
    "poisson whitened": "Poisson learning over whitened rows",
    "logistic": "logistic regression",
    "kernel": "kernel regression",
    "relevant": "kernel regression on the telling columns",
    "smoothed kernel": "kernel regression, smoothed over the graph",
    "mixture": "a Gaussian mixture",
    "refined mixture": "a Gaussian mixture that starts from the graphs",
    "refined graph": "the graphs' labels, sharpened and smoothed",
}


class Retired:
    """An object with one of the `RETIRED` tags, whose fields are its attributes."""

    def __init__(self, /, **fields: Any) -> None:
        vars(self).update(fields)

    def get(self, name: str) -> Any:
        """Return a field, or None if this object is older than that field."""
        return vars(self).get(name)


def current_name(tag: str) -> str:
    """Return the name of the class that had this tag."""
    return _RENAMED[tag][0] if tag in _RENAMED else tag


def migrate(name: str, fields: Fields, version: int, build: Build) -> Fields:
    """Return the fields that a class had in `version`, as `VERSION` has them."""
    if version > VERSION:
        raise InputError(f"the model has format version {version}: it needs a newer dagefast")
    if version < 7:
        fields = _to_version_7(name, fields, build)
    if version < 8 and name == "DAGE" and "settings" not in fields:  # a pickle
        fields |= {"consistency_on": None}
    if version == 7 and name == "PackedMatrix":
        fields = _with_mask(fields, build)
    if version == 7 and name == "LabelingNeeds":
        fields |= {"conflicts": np.empty(0, np.int64)}
    if version == 7 and name == "Model":
        fields |= _since_version_8(fields["label_issues"], build)
    return fields


def _since_version_8(suspects: np.ndarray, build: Build) -> Fields:
    """Before, a model had no weak labels, and of its label issues only the suspect rows."""
    issues = build(
        "LabelIssues",
        rows=suspects,
        proposed=np.full_like(suspects, -1),
        scores=np.zeros(len(suspects)),
        is_suspect=np.ones(len(suspects), bool),
    )
    return {"label_issues": issues, "sources": None, "source_report": None}


def _with_mask(fields: Fields, build: Build) -> Fields:
    """Version 7 listed the columns of dense rows' values too, if at least one in 64 was filled."""
    is_dense, sparse = fields.pop("is_dense"), fields | {"is_filled": None}
    if not is_dense or fields["csr_index"] is None:
        return sparse
    rows = build("PackedMatrix", **sparse)
    if 64 * len(rows.values) < len(rows) * rows.n_features:
        raise ValueError("its rows have too few values for their width")
    return sparse | {"values": rows.tensor().to_dense(), "csr_index": None}


def _to_version_7(name: str, fields: Fields, build: Build) -> Fields:
    new_names = _NEW_FIELD_NAMES.get(name, {})
    fields = {new_names.get(old, old): value for old, value in fields.items()}
    match name:
        case "ViewTransformer" if fields["shaped"] is fields["plain"]:  # version 1
            return fields | {"shaped": None}
        case "InputScaler":  # before version 4
            return {"sublinear": False} | fields
        case "Certificate":  # before version 5, without the answers and the shares by them
            empty = dict.fromkeys(("classes", "answers", "predicted"), np.empty(0, np.int64))
            return empty | {"shares": np.empty((0, 3))} | fields
        case "AutoLabeler":
            if "settings" not in fields:  # a pickle holds them as attributes; these since version 3
                fields = dict.fromkeys(("estimators", "classes", "positive", "min_recall")) | fields
            return _with_model(fields, build) if "_ensemble" in fields else fields
    return fields


def _with_model(fields: Fields, build: Build) -> Fields:
    """Gather a fitted AutoLabeler's parts in a `Model`, with empty ones for those that it lacks."""
    blend, found = fields.pop("_ensemble"), fields.pop("_diagnostics")
    state: Any = fields.pop("_state", None) or Retired(
        seed=0, groups=None, graph=None, unreadable_rows=[]
    )
    none = np.empty(0, np.int64)
    evidence = fields.pop("_evidence", None) or build(
        "Evidence", linked_features=None, empty_is_known=True, lacking=none
    )
    drift_profile = fields.pop("_drift_profile", None) or build(
        "DriftProfile",
        features=none,
        deciles=np.empty((9, 0)),
        fractions=np.empty((19, 0)),
        n_rows=1,
    )
    held_out = found.get("held_out") or build(
        "HeldOutLabels", rows=none, classes=none, predicted=none, groups=none
    )
    shares = found.get("shares")
    model = build(
        "Model",
        inputs=build(
            "FitInputs",
            seed=state.seed,
            groups=state.groups,
            graph=state.graph,
            unreadable_rows=state.unreadable_rows,
        ),
        ensemble=_ensemble(blend, state.get("nodes"), build),
        search=fields.pop("search_"),
        priors=found.priors,
        calibration=found.calibration,
        decision=found.get("decision"),
        disconnection_is_common=found.islands_are_usual,
        evidence=evidence,
        drift_profile=drift_profile,
        shares=_shares(found.priors, held_out.classes) if shares is None else shares,
        comparison=found.audit,
        held_out=held_out,
        **_since_version_8(found.suspects, build),
        leaking_columns=fields.pop("giveaways_"),
        novelty=found.novelty,
        needs=build(
            "LabelingNeeds",
            sample_rows=found.heard,
            sample_nodes=found.nodes,
            clusters=found.clusters,
            disagreement=found.dissent,
            conflicts=np.empty(0, np.int64),
        ),
    )
    # Before version 5, the labeled rows alone ordered an audit. One that was begun must go on.
    labeled = fields["labeled_indices_"]
    audit_seed = [state.seed, 4, len(labeled), int(labeled.sum())]
    return {"_audit_seed": audit_seed, "certificate_": None} | fields | {"_model": model}


def _shares(priors: np.ndarray, held_out_classes: np.ndarray) -> np.ndarray:
    """Before version 5, they were the priors, or the labels' shares if near, with no interval."""
    counts = np.bincount(held_out_classes, minlength=len(priors))
    if np.ptp(counts) > 1 and counts.all() and np.abs(counts / counts.sum() - priors).sum() < 0.24:
        priors = counts / counts.sum()
    return np.c_[priors, np.zeros_like(priors), np.ones_like(priors)]


def _ensemble(blend: Any, nodes: Any, build: Build) -> Any:
    """Turn the candidates, and each stage that was stacked onto them, into one list of members."""
    committee, novelty = blend.committee, blend.novelty
    transformer, weights = committee.views, committee.weights.tolist()
    views = build(
        "NodeViews",
        standardizer=blend.scaling,
        transformer=transformer,
        indexes={
            view: committee.nodes[view] for view in map(transformer.canonical, committee.nodes)
        },
        learned=committee.learned,
        nodes=nodes and nodes.rows,
    )

    def member(title: str, predictor: Any, voice: Any, weight: float, fraction: float) -> Any:
        return build(
            "Member",
            title=title,
            predictor=predictor,
            class_factors=voice.factors,
            weight=weight / voice.loudness,
            fraction=fraction,
        )

    titles, members = committee.get("titles") or _TITLES_OF_VERSION_1, []
    for (key, (predictor, voice)), weight in zip(committee.members.items(), weights, strict=True):
        title = Template(titles[key]).safe_substitute(transformer.names)
        members.append(member(title, predictor, voice, weight, weight / sum(weights)))
    for factors, added in _stages(blend, build):
        of_earlier, *own = factors.tolist()
        left = 1 - sum(fraction for *_, fraction in added)
        members = [
            replace(each, weight=each.weight * of_earlier, fraction=each.fraction * left)
            for each in members
        ]
        for weight, (title, predictor, voice, fraction) in zip(own, added, strict=True):
            members.append(member(title, predictor, voice, weight, fraction))

    detector = build(
        "NoveltyDetector",
        scores=novelty.strangeness,
        log_radius_median=novelty.usual_radius,
        log_radius_std=novelty.radius_deviation,
        outliers=novelty.get("outliers") or _flags_no_outlier(views, build),
    )
    return build("Ensemble", views=views, members=members, novelty_detector=detector)


def _stages(blend: Any, build: Build) -> Iterator[tuple[Any, list[tuple[str, Any, Any, float]]]]:
    """Yield each stage's weights, that of the earlier logits first, and its members' parts."""
    if crowd := blend.crowd:
        own = build("AllRowsPredictor", view=crowd.view, index=crowd.nodes, proba=crowd.shares)
        joint = crowd.junction
        yield joint.weights, [("spreading over all rows", own, joint.voice, joint.share)]
    if given := blend.get("given_graph"):
        scales = None, given.get("hop_scales")
        smoothers = [
            build("GraphSmoother", centre=given.centre, hop_scales=each) for each in scales
        ]
        added, fraction = [], given.fraction / len(given.predictors)
        for place, (linear, voice) in enumerate(given.predictors):  # two for each smoother
            own = build("GivenGraphPredictor", smoother=smoothers[place // 2], linear=linear)
            added.append(("models on the given graph", own, voice, fraction))
        yield given.weights, added
    if network := blend.network:
        own, joint = build("NetworkPredictor", dage=network.model), network.junction
        yield joint.weights, [("DAGE", own, joint.voice, joint.share)]
    if user := blend.get("user"):
        yield (
            user.weights,
            [(own.name, own, voice, user.fractions[own.name]) for own, voice in user.models],
        )


def _flags_no_outlier(views: Any, build: Build) -> Any:
    """Return a detector whose levels no logarithm reaches, for a model from before version 3."""
    plain = views.indexes["plain"].rows
    width = views.transformer(plain.take(torch.zeros(1, dtype=torch.int64)))[1]["narrow"].shape[1]
    levels = plain.values.new_tensor([[999, 999], [1000, 1000], [1001, 1001]])
    zeros = plain.values.new_zeros(width)
    return build("OutlierDetector", mean=zeros, whitening=zeros[:, None].clone(), levels=levels)
