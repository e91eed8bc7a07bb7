"""The model of one fit: the ensemble, its calibration, and what the diagnostics have found."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.core.context import isolated_torch
from dagefast.core.guesses import Guesses
from dagefast.diagnostics.accuracy import BaselineComparison
from dagefast.diagnostics.calibration import Decision, Prediction, TemperatureScaling
from dagefast.diagnostics.class_report import HeldOutLabels
from dagefast.diagnostics.drift import DriftProfile, Evidence
from dagefast.diagnostics.label_issues import LabelIssues
from dagefast.diagnostics.novelty import is_novel
from dagefast.diagnostics.sources import SourceReport
from dagefast.diagnostics.suggestions import LabelingNeeds
from dagefast.encode.encoder import Encoded
from dagefast.graph.adjacency import check_graph
from dagefast.graph.classifier import shrink_to_uniform
from dagefast.matrix import Matrix
from dagefast.model.ensemble import Ensemble, RawPrediction
from dagefast.model.predictors import BatchPredictor
from dagefast.model.sources import Sources
from dagefast.store.schema import stored

T = TypeVar("T")


class _Pending(NamedTuple):
    compute: Callable[[], Any]


def on_demand(compute: Callable[[], T]) -> T:
    """Stand in for the value of an `_OnDemand` field. `compute` must not read the user's arrays."""
    return cast(T, _Pending(compute))


class _OnDemand:
    """A dataclass's field whose value may be computed when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            raise AttributeError(self._name)  # to `dataclass`, it has no default
        if isinstance(value := vars(instance)[self._name], _Pending):
            with isolated_torch(workers=1, torch_threads=1):
                value = vars(instance)[self._name] = value.compute()
        return value


_on_demand_field: Callable[[], Any] = _OnDemand  # a type checker then sees the field's own type


@stored
@dataclass(frozen=True)
class FitInputs:
    """What a fit was given beside its rows and labels, and an update needs again."""

    seed: int
    groups: Tensor | None  # (rows,) codes
    graph: Matrix | None
    unreadable_rows: list[int]
    guesses: Guesses | None = None

    @property
    def edges(self) -> sp.csr_array | None:
        """The given graph, as `check_graph` has returned it."""
        if self.graph is None:
            return None
        indptr, columns, weights = (part.cpu().numpy() for part in self.graph.parts)
        return sp.csr_array((weights, columns, indptr), shape=(len(self.graph),) * 2)


@stored
@dataclass(frozen=True)
class Model:
    """All fitted state of an AutoLabeler, in class codes."""

    inputs: FitInputs
    ensemble: Ensemble
    search: list[dict[str, Any]]  # PG-Learn's trials, the best first

    # From logits to labels.
    priors: np.ndarray  # (c,)
    calibration: TemperatureScaling
    decision: Decision | None
    disconnection_is_common: bool  # held-out labels often had no path to a label either
    evidence: Evidence
    drift_profile: DriftProfile
    sources: Sources | None  # of weak labels

    # The findings on the training rows.
    shares: np.ndarray  # (c, 3) of all rows, with the ends of their intervals
    held_out: HeldOutLabels
    novelty: np.ndarray  # (rows,)

    # Those that take time, and that no prediction needs.
    comparison: BaselineComparison = _on_demand_field()
    label_issues: LabelIssues = _on_demand_field()
    leaking_columns: list[tuple[str, ...]] = _on_demand_field()
    needs: LabelingNeeds = _on_demand_field()
    source_report: SourceReport | None = _on_demand_field()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def predict(self, data: Encoded, graph: Any) -> Prediction:
        """Predict new rows, which the user's `graph` may link among themselves."""
        edges = None if graph is None else check_graph(graph, len(data))
        prediction = self.calibrate(self.ensemble.predict(data, edges))
        if self.drift_profile.lacks_a_column(data):
            prediction.doubt(slice(None))
        self.guess(prediction, self.evidence.rows_without(data, edges))
        return prediction

    def for_new_rows(self) -> "Model":
        """Return the same with only what `predict` needs, to be sent to a task."""
        nothing: Any = None
        findings = "held_out", "novelty", "comparison", "label_issues", "leaking_columns", "needs"
        ensemble = self.ensemble
        if ensemble.stand_in and not ensemble.predictors(BatchPredictor):
            ensemble = replace(ensemble, views=nothing, novelty_detector=nothing)
        evidence = replace(self.evidence, lacking=self.evidence.lacking[:0])
        unused = dict.fromkeys(("inputs", "source_report", *findings), nothing)
        return replace(self, ensemble=ensemble, evidence=evidence, **unused)

    def of_all_rows(self, held: np.ndarray, novelty: np.ndarray) -> "Model":
        """Return the model of a fit on the rows `held`, with the numbers of all rows."""
        unreadable = held[self.inputs.unreadable_rows].tolist()
        return replace(
            self,
            inputs=replace(self.inputs, groups=None, guesses=None, unreadable_rows=unreadable),
            evidence=replace(self.evidence, lacking=held[self.evidence.lacking]),
            held_out=replace(self.held_out, rows=held[self.held_out.rows]),
            novelty=novelty,
            label_issues=self.label_issues.renumbered(held),
            needs=self.needs.renumbered(held),
        )

    def calibrate(self, raw: RawPrediction) -> Prediction:
        """Return calibrated probabilities, and the rows not to trust."""
        # A threshold below 1 / c would give every doubtful row to the positive class, so with one,
        # doubtful rows are drawn to the priors and not to equal probabilities.
        rates = None if self.decision is None else self.priors
        towards = None if rates is None else torch.from_numpy(rates).to(raw.logits.device)
        proba = self.calibration(raw.logits, raw.novelty, towards)
        unreached = is_unreached(raw, self.disconnection_is_common)
        if rates is None:
            proba[unreached] = shrink_to_uniform(self.calibration(raw.logits[unreached]))
        flags = unreached.cpu().numpy(), is_novel(raw.novelty).cpu().numpy()
        return Prediction(
            proba.cpu().numpy(), *flags, self.decision, rates, raw.novelty.cpu().numpy()
        )

    def guess(self, prediction: Prediction, rows: np.ndarray) -> None:
        """Give rows without evidence the commonest class, at nearly equal probabilities."""
        priors = torch.from_numpy(self.priors)[None]
        prediction.proba[rows] = (priors if self.decision else shrink_to_uniform(priors)).numpy()
        prediction.unreached[rows] = True

    def add_guesses(self, prediction: Prediction, guesses: Guesses, classes: np.ndarray) -> None:
        """Add the rows' own guesses, which are evidence where the features have given none."""
        assert self.sources is not None
        votes = self.sources.votes_of(guesses, classes)
        prediction.unreached[self.sources.update_(prediction.proba, votes)] = False

    def commonest(self, classes: np.ndarray) -> tuple[Any, float]:
        """Return the commonest class, and its proportion among all rows."""
        shares = self.shares[:, 0]
        return classes.tolist()[shares.argmax()], float(shares.max())

    def class_report(self, classes: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
        """Return `class_report_`, where the rows got these class `codes`."""
        report = self.held_out.class_report(self.shares[:, 0])
        report["rows"] = np.bincount(codes, minlength=len(classes))
        return report.set_axis(pd.Index(classes, name="class"))

    def summary(self, classes: np.ndarray, has_unlabeled: bool) -> str:
        """Return `summary_`."""
        comparison, leaders = self.comparison, list(self.ensemble.fractions.items())[:3]
        *others, last = (f"{title} ({fraction:.0%})" for title, fraction in leaders)
        choice = "Chose a blend" if comparison.n_validation.any() else "Used the fixed blend,"
        text = f"{choice} led by {', '.join(others)} and {last}. "
        text += comparison.describe(has_unlabeled)
        if self.source_report and self.source_report.n_held_out:
            text += f" {self.source_report.describe()}"
        if len(self.held_out.rows) == 0 or np.isnan(comparison.ensemble.overall[0]):
            return text
        name, share = self.commonest(classes)
        return f"{text} Always answering {name!r} would score about {share:.0%}."


def is_unreached(raw: RawPrediction, disconnection_is_common: bool) -> Tensor:
    """Return the rows whose lack of a path to a label speaks against their labels."""
    return ~raw.reached & is_novel(raw.novelty) if disconnection_is_common else ~raw.reached
