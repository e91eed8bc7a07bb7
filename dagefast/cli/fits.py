"""Each method's fit under a progress bar, and what run.json says of it."""

from typing import Any

import numpy as np

from dagefast.auto.estimator import AutoLabeler
from dagefast.cli.console import note, progress_bar
from dagefast.cli.request import Model, Request
from dagefast.cli.sources import Source
from dagefast.dage.estimator import DAGE
from dagefast.pglearn.estimator import PGLearn


def fit_auto(model: AutoLabeler, source: Source) -> dict[str, Any]:
    with progress_bar("Hearing the candidates") as progress:
        model.fit(source.x, source.labels, source.groups, graph=source.graph, progress=progress)
    note(model.summary_)
    priors = dict(zip(map(str, model.classes_.tolist()), model.priors_.tolist(), strict=True))
    return {"blend": {"summary": model.summary_, "weights": model.weights_, "priors": priors}}


def fit_pglearn(model: PGLearn, source: Source) -> dict[str, Any]:
    with progress_bar("Learning the graph") as progress:
        model.fit(source.x, source.labels, progress=progress)
    weights = zip(model.feature_weight_names_, model.feature_weights_.tolist(), strict=True)
    graph = {
        "k": model.k_,
        "mu": model.mu_,
        "configurations_tried": len(model.search_),
        "chosen": model.search_[0] if model.search_ else None,
        "feature_weights": dict(weights),
    }
    return {"graph": graph}


def fit_dage(model: DAGE, source: Source, request: Request) -> dict[str, Any]:
    if model.recipe == "paper":
        model.set_params(**source.paper_settings | request.settings)
    if request.resume and not model.checkpoint.exists():
        note(f"there is no {model.checkpoint} to resume from, so the run starts afresh")
    with progress_bar("Training") as progress:
        model.fit(source.x, source.labels, source.graph, progress=progress)
    if compared := model.comparison_:
        note(
            f"on {compared['labels']} held-out labels, part of the way through, DAGE scored "
            f"{compared['dage']:.0%} and labels alone {compared['labels_alone']:.0%}"
        )
    training = {"steps": model.n_steps_, "losses": model.history_[-1], "comparison": compared}
    return {"training": training}


def error_rates(model: Model, x: Any, truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """In percent, as the paper gives them."""
    labels = {"graph" if isinstance(model, PGLearn) else "blend": predicted}
    if isinstance(model, DAGE):
        labels = {"teacher": predicted, "student": model.predict(x, student=True)}
    return {name: round(100 * float(np.mean(each != truth)), 2) for name, each in labels.items()}
