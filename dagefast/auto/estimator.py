"""AutoLabeler as a scikit-learn classifier."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.auto import audit, class_names, explain, findings, pipeline, positive_only
from dagefast.auto.dage_stage import should_train
from dagefast.auto.recipe import DEFAULT, Recipe
from dagefast.auto.state import FitState
from dagefast.auto.suggest import cold_start, query
from dagefast.auto.targets import encode_targets, positive_code, with_classes_to_fit
from dagefast.auto.user_stage import check_estimators
from dagefast.base import STORED_NAMES, Prediction, SemiSupervisedClassifier
from dagefast.core.class_list import check_class_list
from dagefast.core.context import FitContext, Progress, fit_context
from dagefast.core.labeled import LabeledSet
from dagefast.core.labels import UNLABELED, Labels, encode_groups, encode_priors
from dagefast.dage.estimator import DAGE
from dagefast.description import (
    DiagnosticsDescription,
    EnsembleDescription,
    FitDescription,
    GraphDescription,
)
from dagefast.diagnostics.accuracy import coverage_table
from dagefast.diagnostics.certificate import Certificate
from dagefast.diagnostics.decision import decide
from dagefast.diagnostics.drift import DriftMonitor, DriftProfile
from dagefast.diagnostics.evidence import Evidence
from dagefast.diagnostics.leakage import find_leakage
from dagefast.diagnostics.novelty import is_novel
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import as_matrix
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.graph.adjacency import check_graph
from dagefast.graph.neighbours import check_search
from dagefast.matrix import Matrix
from dagefast.ops.inputs import as_rows
from dagefast.ops.runtime.devices import moved_to
from dagefast.store.schema import stored
from dagefast.utils.validation import (
    require_choice,
    require_integer,
    require_real,
    require_row_numbers,
)


@stored("AutoLabeler", **STORED_NAMES, _ensemble="_blend", _diagnostics="_assessment")
class AutoLabeler(SemiSupervisedClassifier):
    """A stacked ensemble of graph methods, supervised models and DAGE, with its own diagnostics.

    Parameters
    ----------
    priors : mapping or sequence of positive numbers, optional
        The classes' proportions among all rows. By default they are estimated.
    network : bool, optional
        Whether DAGE takes part. By default it does with 2,000 images or more.
    estimators : dict of scikit-learn classifiers by their names, optional
        They join the stack. Copies are fitted to the labeled rows, with and without each fold, as
        numbers in their own units: categories one-hot encoded, and a missing value as the median.
        Such a model can be pickled, but not saved.
    classes : list, or mapping to descriptions, optional
        The classes. Any other label is an error. With a text model as `embed`, their names and
        descriptions label the rows for as long as labels are few or none.
    positive : a class, optional
        The class to look for. A row gets it from the probability on that gives the best expected
        F1, and `suggest` hunts for it. Labels of this class alone are enough to rank the rows.
    min_recall : float, optional
        With `positive`: the fraction of that class's rows to find, in place of the best F1.
    time_limit : float, optional
        Seconds for the whole of `fit` or `update`. Learning a graph, the graph of all rows and the
        network are cut short or left out. The encoding and the quick candidates always run.
    neighbours, embed, unlabeled, n_jobs, device, random_state
        As for `PGLearn`.

    Attributes
    ----------
    classes_, transduction_, unreached_, neighbour_recall_
        As for `PGLearn`.
    feature_weights_, feature_weight_names_, search_
        As for `PGLearn`, of the learned graph. Where learning it was unlikely to help, they are
        those of its start, and `search_` has one trial of no steps.
    label_distributions_ : (n, c)
        Calibrated probabilities: of the rows whose likeliest class has 0.8, about 80% are right.
    accuracy_, accuracy_interval_ : float, and (low, high)
        The accuracy on the unlabeled rows, estimated out of fold, with a 90% interval. With
        `groups`, it is that of the rows whose group has no label. Where too little could be held
        out, they are NaN and (0, 1).
    baseline_accuracy_ : float
        The accuracy of always answering the commonest class.
    class_report_ : DataFrame
        Each class's precision and recall with 90% intervals, their counts among the held-out labels
        (`held_out`, `predicted`, `correct`), and the `rows` that it got.
    threshold_ : float or None
        The probability from which a row gets the `positive` class.
    certificate_ : Certificate or None
        The result of `certify`, until the next `fit` or `update`.
    accuracy_table_ : DataFrame
        The same for "all" and for each class, beside what the labeled rows alone would reach.
    unlabeled_helped_ : bool or None
        Whether the ensemble beat the labeled rows alone. None where the labels are too few to tell.
    suspect_labels_ : array of row numbers
        Given labels that look wrong, the most suspect first.
    giveaways_ : list of tuples of column names
        Target leakage: columns from which the label can be read off.
    novelty_ : (n,)
        Scores as from `novelty`. Above 1 a row is flagged, and its confidence is lowered.
    unfamiliar_clusters_ : list of arrays of row numbers
        Flagged or unreached rows that lie together, the largest set first.
    summary_ : str
        What was chosen, and how well it did.
    weights_ : dict
        Each candidate's fraction of the stacking weights, the largest first.
    priors_ : (c,)
        The classes' proportions among all rows, given or estimated.

    Examples
    --------
    >>> X = [[0.0], [0.1], [0.2], [0.3], [5.0], [5.1], [5.2], [5.3]]
    >>> y = ["low", "low", None, None, "high", "high", None, None]
    >>> model = AutoLabeler(random_state=0).fit(X, y)
    >>> model.transduction_[[2, 7]].tolist(), model.predict([[4.0]]).tolist()
    (['low', 'high'], ['high'])
    """

    _STORED = (
        *SemiSupervisedClassifier._STORED,
        *("_ensemble", "_diagnostics", "_state", "giveaways_", "search_"),
        *("_evidence", "_drift_profile", "certificate_"),
    )
    _RECIPE: ClassVar[Recipe] = DEFAULT
    _USES_N_GRAMS = True

    _state: FitState | None
    _evidence: Evidence | None  # these two are None in models of format versions 1 and 2
    _drift_profile: DriftProfile | None
    certificate_: Certificate | None

    def __init__(
        self,
        *,
        priors: Any = None,
        network: bool | None = None,
        estimators: Any = None,
        classes: Any = None,
        positive: Any = None,
        min_recall: float | None = None,
        neighbours: str = "auto",
        embed: Any = None,
        time_limit: float | None = None,
        unlabeled: Any = UNLABELED,
        n_jobs: int | None = None,
        device: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.priors = priors
        self.network = network
        self.estimators = estimators
        self.classes = classes
        self.positive = positive
        self.min_recall = min_recall
        self.neighbours = neighbours
        self.embed = embed
        self.time_limit = time_limit
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        graph: Any = None,
        scheduler: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Fit and stack the candidates, and label every row.

        Parameters
        ----------
        X, y, scheduler, progress
            As for `PGLearn.fit`.
        groups : (n,), optional
            Rows of one group, such as a subject, are held out together.
        graph : sparse matrix of shape (n, n), optional
            Weights of edges between the rows of X.
        """
        deadline, seed = self._deadline(), self._seed()
        self._check_settings()
        with (
            fit_context(self._workers(), deadline, progress, scheduler) as context,
            self._computing(),
        ):
            data, labels = self._encode_for_fit(X, y)
            state = FitState(
                seed=seed,
                groups=None
                if groups is None
                else torch.from_numpy(encode_groups(groups, len(data))),
                graph=None if graph is None else as_rows(check_graph(graph, len(data)), "graph"),
                unreadable_rows=list(data.image_errors),
                data=data,
            )
            uses_network = self.network
            if uses_network is None:
                uses_network = should_train(data, context.seconds_left, self._RECIPE)
            self._fit_labels(
                labels, state, data.encoder, self.device_for(data), uses_network, context
            )
        return self

    def update(self, y: Any, *, progress: Progress | None = None) -> Self:
        """Label the same rows again from other labels: more, fewer, corrected, or of new classes.

        The encoding and the graphs are kept, so this is many times as fast as `fit`. What was
        learned slowly is kept too, until half as many labels have changed as it had, or the classes
        have. The estimated accuracy stays out of fold.

        Parameters
        ----------
        y : (n,)
            All labels, as for `fit`: not only the new ones.
        progress : callable, optional
            As for `fit`.

        Raises
        ------
        InputError
            If the model was saved or pickled, and then lacks the rows: it has a network or your
            own estimators, or was fitted on a sample of many rows. After any error the model is as
            it was.
        """
        check_is_fitted(self)
        deadline, state = self._deadline(), self._state
        self._check_settings()
        if state is None:
            raise InputError("this model was saved by a release without update: call fit(X, y)")
        labels = self.encode_labels(y, len(self.transduction_))
        device, uses_network = self._ensemble.base.weights.device, bool(self._ensemble.network)
        with fit_context(self._workers(), deadline, progress, None) as context, self._computing():
            self._fit_labels(labels, state, self.encoder_, device, uses_network, context)
        return self

    def predict_proba(self, X: Any, graph: Any = None) -> np.ndarray:
        """Return calibrated class probabilities, (n, c), for rows taken as new.

        A model that was fitted with a graph also takes `graph`, the edges between these rows.
        A warning says if the rows as a whole are unlike those of the fit, and in which columns.
        """
        return self._predict_and_compare(X, graph).proba

    def predict(self, X: Any, graph: Any = None) -> np.ndarray:
        """Return the likeliest class of each row by `predict_proba`, or decide for `positive`."""
        codes = self._predict_and_compare(X, graph).codes
        return np.asarray(self.classes_[codes])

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

    def audit_rows(self, n: int = 300) -> np.ndarray:
        """Return `n` of the unlabeled rows, drawn at random, to be checked for `certify`.

        A list begins with every shorter list, so an audit can be extended.
        """
        check_is_fitted(self)
        seed = 0 if self._state is None else self._state.seed
        order = audit.audit_order(len(self.transduction_), self.labeled_indices_, seed)
        if len(order) == 0:
            raise InputError("every row was given a label, so there is nothing to audit")
        return order[: require_integer(n, "n", minimum=1)]

    def certify(
        self, rows: Any, answers: Any, target: float = 0.95, confidence: float = 0.9
    ) -> Certificate:
        """Return the largest set of rows that an audit shows to be at least `target` right.

        The guarantee rests on the answers alone, and not on the model or on how its labels were
        chosen. The result is also kept as `certificate_`, until the next fit or update.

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

    def encode_labels(self, y: Any, n: int) -> Labels:
        """Check the labels against `classes` and `positive`. Some classes may have none."""
        return encode_targets(y, n, self.unlabeled, self.classes, self.positive, self.embed)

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
                confusions=findings.confusions(self._diagnostics, self.classes_),
                commonest=findings.commonest(self._diagnostics, self.classes_),
                positive=None if decision is None else self.classes_.tolist()[decision.positive],
                threshold=self.threshold_,
                certificate=self.certificate_,
            ),
        )

    def to_fields(self) -> dict[str, Any]:
        """Return what a model file holds."""
        if self._ensemble.user is not None:
            names = ", ".join(map(repr, self._ensemble.user.fractions))
            raise InputError(
                f"this model cannot be saved, because it holds estimators of your own ({names}): a "
                "model file holds only numbers, so that opening one never runs code. Use pickle or "
                "joblib, or fit it without estimators="
            )
        fields = super().to_fields()
        classes = self.classes
        if classes is not None and not isinstance(classes, Mapping):
            classes = np.array(list(classes), dtype=object).tolist()
        return fields | {"settings": fields["settings"] | {"estimators": None, "classes": classes}}

    def _check_settings(self) -> None:
        check_search(self.neighbours)
        check_estimators(self.estimators)
        if self.min_recall is not None:
            require_real(self.min_recall, "min_recall", 0, 1, "(]")
            if self.positive is None:
                raise InputError("min_recall needs positive, the class whose rows are to be found")
        if self.network is not None:
            require_choice(self.network, "network", (True, False))

    def _fit_labels(
        self,
        labels: Labels,
        state: FitState,
        encoder: Encoder,
        device: torch.device,
        uses_network: bool,
        context: FitContext,
    ) -> None:
        """Run the pipeline, and only then change the model."""
        listed = None if self.classes is None else check_class_list(self.classes, self.unlabeled)
        uses_names = listed is not None and bool(class_names.text_features(encoder))
        labels = labels if uses_names else with_classes_to_fit(labels, self.positive)
        if state.learned and labels.classes.tolist() != self.classes_.tolist():
            state = replace(state, learned=None)
        priors = None if self.priors is None else encode_priors(self.priors, labels.classes)
        codes = torch.from_numpy(labels.without_rows(state.unreadable_rows).codes)
        labeled = moved_to(device, LabeledSet.from_codes(codes, len(labels.classes), state.groups))
        network = DAGE(priors=priors, n_jobs=self.n_jobs, device=device, random_state=state.seed)
        task = pipeline.Task(
            n_rows=len(codes),
            labeled_rows=labeled,
            given_priors=priors,
            search=check_search(self.neighbours),
            network=network if uses_network else None,
            estimators=check_estimators(self.estimators),
            recipe=self._RECIPE,
            positive=positive_code(self.positive, labels.classes),
            min_recall=self.min_recall,
        )
        if uses_names and listed is not None:
            fit = class_names.fit(task, state, listed, context)
        else:
            fit = (pipeline if labels.counts.all() else positive_only).fit(task, state, context)

        prediction = fit.diagnostics.calibrate(fit.result.raw)
        given, classes = labeled.indices.cpu().numpy(), labeled.classes.cpu().numpy()
        if state.data is not None:  # a loaded model keeps its findings
            is_sparse = fit.result.ensemble.standardizer.sparse
            self._evidence = Evidence.fit(state.data, is_sparse, given, state.scipy_graph)
            self._drift_profile = DriftProfile.fit(state.data)
            has_two = np.count_nonzero(labels.counts) > 1
            self.giveaways_ = find_leakage(state.data, given, classes) if has_two else []
        if self._evidence is not None:
            fit.diagnostics.guess(prediction, np.setdiff1d(self._evidence.lacking, given))
        self._ensemble = fit.result.ensemble
        self._diagnostics = fit.diagnostics
        self._state = fit.state
        self.search_ = fit.search
        self.certificate_ = None
        self._set_labels(encoder, state.unreadable_rows, labels, prediction)
        for message in findings.warnings_of(fit, self.class_report_):
            warnings.warn(message, DagefastWarning, stacklevel=3)
        self._warn_of_gaps(
            labels, has_learned=bool(self.search_), has_names=uses_names, stacklevel=4
        )

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        edges = None if graph is None else check_graph(graph, len(data))
        prediction = self._diagnostics.calibrate(self._ensemble.predict(data, edges))
        if self._evidence is not None:
            self._diagnostics.guess(prediction, self._evidence.rows_without(data, edges))
        return prediction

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
        self.novelty_ = diagnostics.novelty
        self.suspect_labels_ = diagnostics.label_issues
        self.unfamiliar_clusters_ = diagnostics.cluster_rows
        self.accuracy_ = comparison.ensemble.overall[0]
        self.accuracy_interval_ = comparison.ensemble.overall[1:]
        self.accuracy_table_ = comparison.table(self.classes_)
        self.unlabeled_helped_ = comparison.helped
        self.baseline_accuracy_ = findings.commonest(diagnostics, self.classes_)[1]
        self.threshold_ = diagnostics.decision.threshold if diagnostics.decision else None
        codes = decide(self.label_distributions_, diagnostics.decision)
        self.transduction_ = self.classes_[codes]
        self.class_report_ = findings.class_report(diagnostics, self.classes_, codes)
        self.summary_ = findings.summary(self.weights_, diagnostics, self.classes_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_ensemble" in state and "class_report_" not in state:  # of an older version
            self._derive_attributes()
