"""All that a fitted AutoLabeler can be asked: predictions, suggestions, explanations and audits."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.auto import audit, explain, findings
from dagefast.auto.diagnose import Diagnostics
from dagefast.auto.ensemble import StackedEnsemble
from dagefast.auto.state import FitState
from dagefast.auto.suggest import cold_start, query
from dagefast.base import Prediction, SemiSupervisedClassifier
from dagefast.core.guarantee import USUAL
from dagefast.description import (
    DiagnosticsDescription,
    EnsembleDescription,
    FitDescription,
    GraphDescription,
)
from dagefast.diagnostics.accuracy import coverage_table
from dagefast.diagnostics.calibration import decide
from dagefast.diagnostics.certificate import Certificate, Forecast, forecast
from dagefast.diagnostics.drift import DriftMonitor, DriftProfile, Evidence
from dagefast.diagnostics.novelty import is_novel
from dagefast.diagnostics.shares import as_frame
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.graph.adjacency import check_graph
from dagefast.matrix import Matrix
from dagefast.utils.validation import (
    require_integer,
    require_real,
    require_row_numbers,
)


class FittedEnsemble(SemiSupervisedClassifier):
    """The base of `AutoLabeler`, whose `fit` and `update` set these attributes."""

    _ensemble: StackedEnsemble
    _diagnostics: Diagnostics
    search_: list[dict[str, Any]]
    giveaways_: list[tuple[str, ...]]
    _state: FitState | None
    _evidence: Evidence | None  # these two are None in models of format versions 1 and 2
    _drift_profile: DriftProfile | None
    certificate_: Certificate | None
    _audit_seed: list[int]

    def predict_proba(self, X: Any, graph: Any = None) -> np.ndarray:
        """Return calibrated class probabilities, (n, c), for rows taken as new.

        A model that was fitted with a graph also takes `graph`, the edges between these rows.
        A warning says if the rows as a whole are unlike those of the fit, and in which columns.
        """
        return self._snapshot()._predict_and_compare(X, graph).proba

    def predict(self, X: Any, graph: Any = None) -> np.ndarray:
        """Return the likeliest class of each row by `predict_proba`, or decide for `positive`."""
        model = self._snapshot()
        codes = model._predict_and_compare(X, graph).codes
        return np.asarray(model.classes_[codes])

    def novelty(self, X: Any) -> np.ndarray:
        """Score how unlike any labeled class each row is. 0 is typical, and above 1 is flagged."""
        data = self.encode(X)
        with self._computing():
            return self._ensemble.predict(data).novelty.cpu().numpy()

    def suggest(self, n: int = 20, X: Any = None) -> np.ndarray:
        """Return the numbers of the `n` rows most worth labeling next, the best first.

        They reach unfamiliar clusters first, and are then spread over the uncertain rows. With
        `X`, they are the first rows to label in that data, and a fit is neither needed nor used.
        """
        n = require_integer(n, "n", minimum=0)
        if X is not None:
            data = self.encode_training_data(X)
            with self._computing():
                return cold_start(data, n, self._seed())
        check_is_fitted(self, msg="suggest needs a fitted model or, to choose the first labels, X=")
        proba = self.label_distributions_
        with self._computing():
            return query(self._ensemble, self._diagnostics, proba, self.labeled_indices_, n)

    def explain(self, rows: Any, n: int = 3, X: Any = None) -> pd.DataFrame:
        """Return what lies behind the labels of some fitted rows, for the ensemble as a whole.

        Parameters
        ----------
        rows : row numbers
            The rows to explain.
        n : int
            The most labeled rows, and the most columns, to name for each.
        X : optional
            The rows of the fit. Only a saved model that was fitted on images or on a sample needs
            them.

        Returns
        -------
        DataFrame
            For each `row`, its `label` and `confidence`; the `labeled_rows` of that class that are
            most like it; the `columns` or words that speak most for the label; and their `effects`
            on its log-odds. Pixels and the numbers of an embedding are not listed.
        """
        prediction = self.transduction_details()
        rows, n = require_row_numbers(rows, len(prediction.proba)), require_integer(n, "n", 1)
        data = self._fitted_rows(X)
        effects = self.column_effects(data, np.unique(rows)).query("effect > 0")
        best = effects.sort_values("effect", ascending=False, kind="stable").groupby("row").head(n)
        by_row = [best[best.row == row] for row in rows]
        columns = {
            "row": rows,
            "label": self.transduction_[rows],
            "confidence": prediction.confidence[rows],
            "labeled_rows": self.supporting_rows(data, rows, n),
            "columns": [each["name"].tolist() for each in by_row],
            "effects": [each["effect"].tolist() for each in by_row],
        }
        return pd.DataFrame(columns)

    def audit_rows(self, n: int = USUAL.n) -> np.ndarray:
        """Return `n` of the unlabeled rows, drawn at random, to be checked for `certify`.

        A list begins with every shorter list, so an audit can be extended.
        """
        check_is_fitted(self)
        order = audit.audit_order(len(self.transduction_), self.labeled_indices_, self._audit_seed)
        if len(order) == 0:
            raise InputError("every row was given a label, so there is nothing to audit")
        return order[: require_integer(n, "n", minimum=1)]

    def certify(
        self,
        rows: Any,
        answers: Any,
        target: float = USUAL.target,
        confidence: float = USUAL.confidence,
    ) -> Certificate:
        """Return the largest set of rows that an audit shows to be at least `target` right.

        The guarantee rests on the answers alone, and not on the model or on how its labels were
        chosen. It holds however often this is called as the answers grow, for one target. The
        result is also kept as `certificate_`, until the next fit or update.

        Parameters
        ----------
        rows : row numbers
            A random sample of the unlabeled rows, as from `audit_rows`.
        answers : (rows,)
            Their true classes, found without a look at the model's. A row that was skipped counts
            as wrong, unless it comes after the last answer in the order of `audit_rows`.
        target : float
            The least fraction of right labels.
        confidence : float
            The probability that the guarantee holds.
        """
        prediction = self.transduction_details()
        self.certificate_ = audit.certify_answers(
            prediction,
            self.classes_,
            self.audit_rows(len(prediction.proba)),
            rows,
            answers,
            self.unlabeled,
            require_real(target, "target", 0, 1, "()"),
            require_real(confidence, "confidence", 0, 1, "()"),
        )
        return self.certificate_

    def audit_forecast(self, n: int, target: float, confidence: float) -> Forecast:
        """Return what an audit of `n` answers can be expected to give."""
        doubts = np.sort(
            1 - np.delete(self.transduction_details().confidence, self.labeled_indices_)
        )
        return forecast(doubts, n, target, confidence)

    def coverage(self) -> pd.DataFrame:
        """Return the unlabeled rows kept at some least confidences, and their expected error."""
        confidence = self.transduction_details().confidence
        return coverage_table(np.delete(confidence, self.labeled_indices_))

    def runners_up(self, n: int = 1, X: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the `n` classes after the likeliest, and their probabilities.

        They are those of the fitted rows, or of the new rows `X`.
        """
        prediction = self.transduction_details() if X is None else self.predict_details(X)
        codes, proba = prediction.runners_up(require_integer(n, "n", minimum=1))
        return self.classes_[codes], proba

    def transduction_details(self) -> Prediction:
        """Return the probabilities and flags of the rows that were fitted."""
        check_is_fitted(self)
        novel, decision = is_novel(self.novelty_), self._diagnostics.decision
        return Prediction(self.label_distributions_, self.unreached_, novel, decision)

    def drift_monitor(self) -> DriftMonitor:
        """Return what compares batches of new rows with the training rows."""
        return DriftMonitor(
            self._drift_profile, self.encoder_, float(is_novel(self.novelty_).mean())
        )

    def supporting_rows(self, data: Encoded, rows: np.ndarray, n: int) -> list[list[int]]:
        """Return the labeled rows of `explain`, where `data` has the rows of the fit."""
        codes, labeled = self.transduction_details().codes, self.labeled_indices_
        graph = None if self._state is None else self._state.scipy_graph
        with self._computing():
            return explain.supporting_rows(self._ensemble, data, rows, codes, labeled, graph, n)

    def column_effects(
        self, data: Encoded, rows: np.ndarray, n_background: int = 8
    ) -> pd.DataFrame:
        """Return the effects of `explain` for all columns and words of some rows of the fit."""
        ensemble, calibration = self._ensemble, self._diagnostics.calibration

        def logits_of(changed: Encoded) -> torch.Tensor:
            logits = ensemble.predict(changed).logits + calibration.offsets
            return logits * calibration.inverse_temperature

        codes, is_sparse = self.transduction_details().codes, ensemble.standardizer.sparse
        with self._computing():
            return explain.column_effects(logits_of, data, is_sparse, rows, codes, n_background)

    def describe(self) -> FitDescription:
        """Return the learned graph, the stacking weights and the diagnostics."""
        check_is_fitted(self)
        index, decision = self._ensemble.base.pglearn.index, self._diagnostics.decision
        return FitDescription(
            {"blend": {}},
            graph=GraphDescription(
                feature_names=self.feature_weight_names_,
                bandwidths=self.feature_weights_,
                standardized_weights=index.weights.cpu().numpy(),
                k=index.k,
                mu=None,
                search=self.search_,
                neighbour_recall=self.neighbour_recall_,
            ),
            ensemble=EnsembleDescription(self.summary_, self.weights_, self.priors_),
            diagnostics=DiagnosticsDescription(
                accuracy=self.accuracy_,
                accuracy_interval=self.accuracy_interval_,
                accuracy_table=self.accuracy_table_,
                unlabeled_helped=self.unlabeled_helped_,
                coverage=self.coverage(),
                label_issues=self.suspect_labels_,
                leaking_columns=self.giveaways_,
                unfamiliar_clusters=self.unfamiliar_clusters_,
                class_report=self.class_report_,
                class_shares=self.class_shares_,
                confusions=findings.confusions(self._diagnostics, self.classes_),
                commonest=findings.commonest(self._diagnostics, self.classes_),
                positive=None if decision is None else self.classes_.tolist()[decision.positive],
                threshold=self.threshold_,
                certificate=self.certificate_,
            ),
        )

    def _snapshot(self) -> Self:
        """Return a shallow copy. A fit works on one, and then replaces all attributes at once."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        edges = None if graph is None else check_graph(graph, len(data))
        prediction = self._diagnostics.calibrate(self._ensemble.predict(data, edges))
        if self._drift_profile is not None and self._drift_profile.lacks_a_column(data):
            prediction.doubt(slice(None), self._undecided())
        if self._evidence is not None:
            self._diagnostics.guess(prediction, self._evidence.rows_without(data, edges))
        return prediction

    def _undecided(self) -> np.ndarray | float:
        """Equal probabilities would lie above the threshold of a rare positive class."""
        return super()._undecided() if self._diagnostics.decision is None else self.priors_

    def _predict_and_compare(self, X: Any, graph: Any) -> Prediction:
        data, monitor = self.encode(X), self.drift_monitor()
        prediction = self.predict_details(data, graph)
        monitor.add(data, prediction.novel)
        if finding := monitor.finding():
            warnings.warn(finding, DagefastWarning, stacklevel=3)
        return prediction

    def _fitted_rows(self, X: Any) -> Encoded:
        data = explain.fitted_rows(self._state, self.encoder_) if X is None else self.encode(X)
        if len(data) != (n := len(self.transduction_)):
            raise InputError(f"X has {len(data):,} rows, but the model was fitted on {n:,}")
        return data

    def _latent_rows(self, data: Encoded) -> Matrix:
        base = self._ensemble.base
        rows = self._ensemble.standardizer.transform(as_matrix(data.x)).to(base.weights.device)
        return base.views(rows)[0]["whitened"]

    def _derive_attributes(self) -> None:
        super()._derive_attributes()
        ensemble, diagnostics = self._ensemble, self._diagnostics
        comparison = diagnostics.comparison
        self.weights_ = ensemble.weights
        self.feature_weights_ = ensemble.base.pglearn.bandwidths(ensemble.standardizer)
        self.feature_weight_names_ = self.encoder_.feature_names
        self.neighbour_recall_ = ensemble.full_graph.index.recall if ensemble.full_graph else None
        self.priors_ = diagnostics.priors
        self.class_shares_ = as_frame(diagnostics.shares, self.classes_)
        self.novelty_ = diagnostics.novelty
        self.suspect_labels_ = diagnostics.label_issues
        self.unfamiliar_clusters_ = diagnostics.cluster_rows
        self.accuracy_ = comparison.ensemble.overall[0]
        self.accuracy_interval_ = comparison.ensemble.overall[1:]
        self.accuracy_table_ = comparison.table(self.classes_)
        has_unlabeled = len(self.labeled_indices_) < len(self.label_distributions_)
        self.unlabeled_helped_ = comparison.helped if has_unlabeled else None
        self.baseline_accuracy_ = findings.commonest(diagnostics, self.classes_)[1]
        self.threshold_ = diagnostics.decision.threshold if diagnostics.decision else None
        codes = decide(self.label_distributions_, diagnostics.decision)
        self.transduction_ = self.classes_[codes]
        self.class_report_ = findings.class_report(diagnostics, self.classes_, codes)
        self.summary_ = findings.summary(self.weights_, diagnostics, self.classes_, has_unlabeled)
