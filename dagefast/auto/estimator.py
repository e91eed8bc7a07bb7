"""AutoLabeler as a scikit-learn classifier.

The modules that train are imported by the methods that need them, so that a loaded model can
predict without them.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.auto import explain
from dagefast.auto.settings import (
    Recipe,
    Settings,
    check_estimators,
    encode_targets,
    positive_code,
    text_features,
    with_classes_to_fit,
)
from dagefast.auto.student import ForNewRows, Student
from dagefast.base import (
    DiagnosticsDescription,
    EnsembleDescription,
    FitDescription,
    GraphDescription,
    SemiSupervisedClassifier,
)
from dagefast.classifier import cluster_for
from dagefast.core import USUAL
from dagefast.core.context import FitContext, Progress, fit_context, no_progress
from dagefast.core.guesses import Guesses
from dagefast.core.labeled import LabeledSet
from dagefast.core.labels import (
    UNLABELED,
    Labels,
    check_class_list,
    encode_groups,
    encode_priors,
    index_of,
    require_same_order,
)
from dagefast.diagnostics.accuracy import coverage_table
from dagefast.diagnostics.calibration import Decision, PackedProbabilities, Prediction, decide
from dagefast.diagnostics.certificate import (
    Certificate,
    Forecast,
    audit_order,
    certify_answers,
    forecast,
    order_seed,
)
from dagefast.diagnostics.class_report import hardly_found
from dagefast.diagnostics.drift import DriftMonitor
from dagefast.diagnostics.novelty import is_novel
from dagefast.diagnostics.shares import as_frame
from dagefast.diagnostics.suggestions import Facilities
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix, check_input
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.graph.adjacency import check_graph
from dagefast.graph.neighbours import check_search
from dagefast.matrix import Matrix
from dagefast.model.model import FitInputs, Model
from dagefast.model.predictors import (
    AllRowsPredictor,
    GraphStudent,
    NetworkPredictor,
    UserPredictor,
)
from dagefast.ops.devices import moved_to
from dagefast.ops.inputs import as_rows
from dagefast.store.schema import stored
from dagefast.utils.validation import (
    is_dask,
    listed,
    require_choice,
    require_integer,
    require_real,
    require_row_numbers,
)

if TYPE_CHECKING:
    from dagefast.auto.prepare import OtherRows, TrainingRows


@stored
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
        network are cut short or left out. The encoding and the quick learners always run.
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
    class_shares_ : DataFrame
        Each class's `share` of all rows, with the `low` and `high` ends of a 90% interval. Counting
        `transduction_` would favour the large classes.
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
        The estimated accuracy for "all" and for each class, beside what the labeled rows alone
        would reach.
    unlabeled_helped_ : bool or None
        Whether the ensemble beat the labeled rows alone. None where the labels are too few to tell.
    label_issues_ : DataFrame
        The given labels whose rows got another class when they were held out, the likeliest to be
        wrong first: the `row`, its `given` and `proposed` classes, and as the `score` the
        probability that it is not of the given one.
    suspect_labels_ : array of row numbers
        Those of them that lose clearly.
    source_report_ : DataFrame or None
        For each source of `weak_labels`: its `accuracy`, with the `low` and `high` ends of a 90%
        interval; its `coverage` of the rows; the `held_out` labels among them; and whether it
        `helped`, which is None where they are too few to tell.
    giveaways_ : list of tuples of column names
        Target leakage: columns from which the label can be read off.
    novelty_ : (n,)
        Scores as from `novelty`. Above 1 a row is flagged, and its confidence is lowered.
    unfamiliar_clusters_ : list of arrays of row numbers
        Flagged or unreached rows that lie together, the largest set first.
    summary_ : str
        What was chosen, and how well it did.
    weights_ : dict
        Each learner's fraction of the stacking weights, the largest first.
    priors_ : (c,)
        The classes' proportions that the labels are drawn to, given or estimated.

    Examples
    --------
    >>> X = [[0.0], [0.1], [0.2], [0.3], [5.0], [5.1], [5.2], [5.3]]
    >>> y = ["low", "low", None, None, "high", "high", None, None]
    >>> model = AutoLabeler(random_state=0).fit(X, y)
    >>> model.transduction_[[2, 7]].tolist(), model.predict([[4.0]]).tolist()
    (['low', 'high'], ['high'])
    """

    _STORED = (*SemiSupervisedClassifier._STORED, "_model", "_audit_seed", "certificate_")
    _RECIPE: ClassVar[Recipe] = Recipe()
    _USES_N_GRAMS = True
    IS_CALIBRATED = True

    _model: Model
    _audit_seed: list[int]
    _rows: "TrainingRows | None"  # which is never stored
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
        weak_labels: Any = None,
        graph: Any = None,
        scheduler: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Fit and stack the base learners, and label every row.

        Parameters
        ----------
        X, y, scheduler, progress
            As for `PGLearn.fit`. X, y and the next two may also be Dask frames, series or arrays,
            whose partitions are read by tasks on the `scheduler`, or else on the current client.
        groups : (n,), optional
            Rows of one group, such as a subject, are held out together.
        weak_labels : (n,) or (n, sources), optional
            Guessed classes, as from a language model or from rules. A source abstains where it
            has no label, or names no class. They are learned from, and never scored as labels.
            With them, y may be None.
        graph : sparse matrix of shape (n, n), optional
            Weights of edges between the rows of X.
        """
        deadline = self._deadline()
        self._check_settings()
        if is_dask(X):
            cluster_for(graph).fit(self, X, y, groups, weak_labels, scheduler, progress)
            return self
        require_same_order(index_of(X), groups, "groups")
        with (
            fit_context(self._workers(), deadline, progress, scheduler) as context,
            self._computing(),
        ):
            guesses = None
            if weak_labels is not None:
                n = len(X) if isinstance(X, Encoded) else check_input(X).shape[0]
                guesses = Guesses.read(weak_labels, n, self.unlabeled, index_of(X))
            data, labels = self._encode_for_fit(X, y, guesses)
            if guesses and not isinstance(X, Encoded):  # a job has these among its notes
                for note in guesses.notes(labels):
                    warnings.warn(note, DagefastWarning, stacklevel=2)
            self._fit_rows(X, data, labels, groups, graph, guesses, None, context)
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
        deadline, model, rows = self._deadline(), self._model, self._training_rows()
        self._check_settings()
        require_same_order(rows.index, y, "y")
        labels = self.encode_labels(y, rows.n_rows, rows.inputs.guesses)
        has_network = bool(model.ensemble.predictors(NetworkPredictor))
        with fit_context(self._workers(), deadline, progress, None) as context, self._computing():
            rows = rows.encoded_anew(labels, self._RECIPE.learn_again_at, self.encode_training_data)
            fitted, device = self._snapshot(), self._fitted_device()
            fitted._fit_labels(labels, rows, device, has_network, context, model)
        self.__dict__ = fitted.__dict__
        return self

    def predict_proba(self, X: Any, graph: Any = None, *, weak_labels: Any = None) -> Any:
        """Return calibrated class probabilities, (n, c), for rows taken as new.

        A model that was fitted with a graph also takes `graph`, the edges between these rows.
        One that was fitted with `weak_labels` takes those sources' guesses for them, or some.
        A warning says if the rows as a whole are unlike those of the fit, and in which columns.
        A Dask frame or array gives a lazy one, and no warning.
        """
        return self._snapshot().predict_and_compare(
            X, graph, wants_proba=True, weak_labels=weak_labels
        )

    def predict(self, X: Any, graph: Any = None, *, weak_labels: Any = None) -> Any:
        """Return the likeliest class of each row by `predict_proba`, or decide for `positive`."""
        return self._snapshot().predict_and_compare(
            X, graph, wants_proba=False, weak_labels=weak_labels
        )

    def novelty(self, X: Any) -> np.ndarray:
        """Score how unlike any labeled class each row is. 0 is typical, and above 1 is flagged."""
        data = self.encode(X)
        with self._computing():
            return self._model.ensemble.predict(data).novelty.cpu().numpy()

    def suggest(self, n: int = 20, X: Any = None) -> np.ndarray:
        """Return the numbers of the `n` rows most worth labeling next, the best first.

        They reach unfamiliar clusters first, and are then spread over the uncertain rows. With
        `X`, they are the first rows to label in that data, and a fit is neither needed nor used.
        """
        n = require_integer(n, "n", minimum=0)
        if X is not None:
            from dagefast.auto.prepare import first_rows_to_label

            data = self.encode_training_data(X)
            with self._computing():
                return first_rows_to_label(data, n, self._seed())
        check_is_fitted(self, msg="suggest needs a fitted model or, to choose the first labels, X=")
        model, proba = self._model, self.label_distributions_
        memo = self._rows.prepared.memo if self._rows and self._rows.prepared else {}
        positive = None if model.decision is None else model.decision.positive
        with self._computing():
            if "facilities" not in memo:  # with one seed, so that a loaded model suggests the same
                memo["facilities"] = Facilities.of(model.ensemble.views.index("whitened").rows, 0)
            return model.needs.query(memo["facilities"], proba, self.labeled_indices_, positive, n)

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
        order = audit_order(len(self.transduction_), self.labeled_indices_, self._audit_seed)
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
        self.certificate_ = certify_answers(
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

    def distill(self, *, progress: Progress | None = None) -> Student:
        """Return a small network that predicts as this model does, and holds none of its rows.

        Its `agreement_` says how often it gives this model's label on rows that it had not seen.

        Raises
        ------
        InputError
            If even a larger network with more training would be clearly worse than this model.
        """
        from dagefast.auto.distill import distill

        check_is_fitted(self)
        model = self._snapshot()
        context = FitContext(self._workers(), progress=progress or no_progress)
        with self._computing():
            distilled = distill(model._model, model.encoder_, model.labeled_indices_, context)
        if model._model.inputs.graph is not None:
            warnings.warn(
                "the student takes no edges: it predicts as this model does for rows without any",
                DagefastWarning,
                stacklevel=2,
            )
        student = Student(unlabeled=self.unlabeled, n_jobs=self.n_jobs, device=self.device)
        return student.with_fit(model.classes_, *distilled)

    # The attributes that are computed when they are read.

    @property
    def accuracy_(self) -> float:
        """The estimated accuracy on the unlabeled rows."""
        return self._model.comparison.ensemble.overall[0]

    @property
    def accuracy_interval_(self) -> tuple[float, float]:
        """Its 90% interval."""
        return self._model.comparison.ensemble.overall[1:]

    @property
    def accuracy_table_(self) -> pd.DataFrame:
        """The estimated accuracy of each class, beside that of the labeled rows alone."""
        return self._model.comparison.table(self.classes_)

    @property
    def unlabeled_helped_(self) -> bool | None:
        """Whether the ensemble beat the labeled rows alone."""
        return self._model.comparison.helped if self._has_unlabeled else None

    @property
    def class_report_(self) -> pd.DataFrame:
        """Each class's precision and recall."""
        return self._model.class_report(self.classes_, self.transduction_details().codes)

    @property
    def class_shares_(self) -> pd.DataFrame:
        """Each class's share of all rows."""
        return as_frame(self._model.shares, self.classes_)

    @property
    def giveaways_(self) -> list[tuple[str, ...]]:
        """The columns that leak the label."""
        return self._model.leaking_columns

    @property
    def suspect_labels_(self) -> np.ndarray:
        """The rows whose given labels look wrong."""
        return self._model.label_issues.suspects

    @property
    def label_issues_(self) -> pd.DataFrame:
        """The given labels that another class beats."""
        return self._model.label_issues.table(self.classes_, self.transduction_)

    @property
    def source_report_(self) -> pd.DataFrame | None:
        """How right each source of weak labels is."""
        return report.table() if (report := self._model.source_report) else None

    @property
    def unfamiliar_clusters_(self) -> list[np.ndarray]:
        """The flagged rows that lie together."""
        return self._model.needs.cluster_rows

    @property
    def summary_(self) -> str:
        """What was chosen, and how well it did."""
        return self._model.summary(self.classes_, self._has_unlabeled)

    # For dagefast's own jobs, report and store.

    @property
    def decision(self) -> Decision | None:
        """The rule for the `positive` class."""
        return self._model.decision

    @property
    def recipe(self) -> Recipe:
        """The tuned numbers."""
        return self._RECIPE

    @property
    def source_names(self) -> list[str]:
        """Those of the weak labels that it was fitted with."""
        return self._model.sources.names if self._model.sources else []

    def draw_seed(self) -> int:
        """Return a seed by `random_state`."""
        return self._seed()

    def fit_gathered(
        self, data: Encoded, others: "OtherRows", groups: Any, progress: Progress | None
    ) -> None:
        """Fit to the rows that were gathered, with their `groups`, and label the others too."""
        self._check_settings()
        remote = others if len(data) < others.n_rows else None
        with (
            fit_context(self._workers(), self._deadline(), progress, None) as context,
            self._computing(),
        ):
            guesses = others.guesses and others.guesses.take(others.held)
            self._fit_rows(data, data, others.labels, groups, None, guesses, remote, context)

    def for_tasks(self) -> ForNewRows:
        """Return what predicts as this does, with no more than that needs."""
        return ForNewRows(self.encoder_, self.classes_, self._model)

    def audit_forecast(self, n: int, target: float, confidence: float) -> Forecast:
        """Return what an audit of `n` answers can be expected to give."""
        unlabeled = np.delete(self.transduction_details().confidence, self.labeled_indices_)
        return forecast(np.sort(1 - unlabeled), n, target, confidence)

    def transduction_details(self) -> Prediction:
        """Return the probabilities and flags of the rows that were fitted."""
        check_is_fitted(self)
        novel, decision = is_novel(self.novelty_), self._model.decision
        return Prediction(self.label_distributions_, self.unreached_, novel, decision)

    def drift_monitor(self) -> DriftMonitor:
        """Return what compares batches of new rows with the training rows."""
        usual_novel = float(is_novel(self.novelty_).mean())
        return DriftMonitor(self._model.drift_profile, self.encoder_, usual_novel)

    def supporting_rows(self, data: Encoded, rows: np.ndarray, n: int) -> list[list[int]]:
        """Return the labeled rows of `explain`, where `data` has the rows of the fit."""
        codes, labeled = self.transduction_details().codes, self.labeled_indices_
        with self._computing():
            return explain.supporting_rows(self._model, data, rows, codes, labeled, n)

    def column_effects(
        self, data: Encoded, rows: np.ndarray, n_background: int = 8
    ) -> pd.DataFrame:
        """Return the effects of `explain` for all columns and words of some rows of the fit."""
        codes = self.transduction_details().take(data.fitted_rows).codes
        with self._computing():
            return explain.column_effects(self._model, data, rows, codes, n_background)

    def describe(self) -> FitDescription:
        """Return the learned graph, the stacking weights and the diagnostics."""
        check_is_fitted(self)
        model, decision = self._model, self._model.decision
        index = model.ensemble.views.index("learned")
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
                label_issues=self.label_issues_,
                suspect_labels=self.suspect_labels_,
                sources=model.source_report,
                leaking_columns=self.giveaways_,
                unfamiliar_clusters=self.unfamiliar_clusters_,
                class_report=self.class_report_,
                class_shares=self.class_shares_,
                confusions=model.held_out.confusions(self.classes_),
                commonest=model.commonest(self.classes_),
                positive=None if decision is None else self.classes_.tolist()[decision.positive],
                threshold=self.threshold_,
                certificate=self.certificate_,
            ),
        )

    def encode_labels(self, y: Any, n: int, guesses: Guesses | None = None) -> Labels:
        """Check the labels against `classes` and `positive`. Some classes may have none."""
        settings = self.unlabeled, self.classes, self.positive, self.embed
        return encode_targets(y, n, *settings, guesses)

    def to_fields(self) -> dict[str, Any]:
        """Return what a model file holds."""
        if own := self._model.ensemble.predictors(UserPredictor):
            names = listed(each.name for each in own)
            raise InputError(
                f"this model cannot be saved, because it holds estimators of your own ({names}): a "
                "model file holds only numbers, so that opening one never runs code. Use pickle or "
                "joblib, or fit it without estimators="
            )
        fields = super().to_fields()
        if self._model.ensemble.stand_in:
            fields["label_distributions_"] = PackedProbabilities.pack(self.label_distributions_)
        classes = self.classes
        if classes is not None and not isinstance(classes, Mapping):
            classes = np.array(list(classes), dtype=object).tolist()
        return fields | {"settings": fields["settings"] | {"estimators": None, "classes": classes}}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_rows"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier formats also held the attributes that are computed when they are read.
        computed = {k for k, each in vars(AutoLabeler).items() if isinstance(each, property)}
        super().__setstate__({name: value for name, value in state.items() if name not in computed})
        if "_model" in state:
            self._derive_attributes()

    def _check_settings(self) -> None:
        check_search(self.neighbours)
        check_estimators(self.estimators)
        if self.min_recall is not None:
            require_real(self.min_recall, "min_recall", 0, 1, "(]")
            if self.positive is None:
                raise InputError("min_recall needs positive, the class whose rows are to be found")
        if self.network is not None:
            require_choice(self.network, "network", (True, False))

    def _fit_rows(
        self,
        X: Any,
        data: Encoded,
        labels: Labels,
        groups: Any,
        graph: Any,
        guesses: Guesses | None,
        others: "OtherRows | None",
        context: FitContext,
    ) -> None:
        from dagefast.auto.prepare import TrainingRows

        n = len(data)
        inputs = FitInputs(
            seed=self._seed(),
            groups=None if groups is None else torch.from_numpy(encode_groups(groups, n)),
            graph=None if graph is None else as_rows(check_graph(graph, n), "graph"),
            unreadable_rows=list(data.image_errors),
            guesses=guesses,
        )
        fitted, rows = (
            self._snapshot(),
            replace(TrainingRows.of(X, data, labels, inputs), others=others),
        )
        fitted._fit_labels(labels, rows, self.device_for(data), self.network, context, None)
        self.__dict__ = fitted.__dict__

    def _fit_labels(
        self,
        labels: Labels,
        rows: "TrainingRows",
        device: torch.device,
        network: bool | None,
        context: FitContext,
        earlier: Model | None,
    ) -> None:
        """Fit, and set the fitted attributes."""
        from dagefast.auto.fit import fit

        encoder, inputs = self.encoder_ if rows.data is None else rows.data.encoder, rows.inputs
        descriptions = None
        if self.classes is not None and text_features(encoder):
            descriptions = check_class_list(self.classes, self.unlabeled)
        else:
            is_guessed = (
                inputs.guesses.guessed_classes(rows.own(labels)) if inputs.guesses else None
            )
            labels = with_classes_to_fit(labels, self.positive, is_guessed)
        if rows.learned and labels.classes.tolist() != self.classes_.tolist():
            rows = replace(rows, learned=None)
        settings = Settings(
            priors=None if self.priors is None else encode_priors(self.priors, labels.classes),
            positive=positive_code(self.positive, labels.classes),
            min_recall=self.min_recall,
            descriptions=descriptions,
            search=check_search(self.neighbours),
            network=network,
            estimators=check_estimators(self.estimators),
            n_jobs=self.n_jobs,
            recipe=self._RECIPE,
        )
        codes = torch.from_numpy(rows.own(labels).without_rows(inputs.unreadable_rows).codes)
        given = moved_to(device, LabeledSet.from_codes(codes, len(labels.classes), inputs.groups))

        self._model, prediction, kept, caveats = fit(
            rows, given, settings, context, earlier, labels.classes
        )

        self._set_labels(encoder, self._model.inputs.unreadable_rows, labels, prediction)
        self._rows, self.certificate_ = kept, None
        self._audit_seed = order_seed(inputs.seed, self.labeled_indices_, prediction.codes)
        if self.positive is None and (missed := _describe_missed(self._model, self.classes_)):
            caveats.append(missed)
        for message in caveats:
            warnings.warn(message, DagefastWarning, stacklevel=4)
        has_stand_ins = descriptions is not None or not labels.counts.all()
        self._warn_of_gaps(labels, bool(self.search_), has_stand_ins, stacklevel=5)

    def _training_rows(self) -> "TrainingRows":
        from dagefast.auto.prepare import TrainingRows

        return (self._rows or TrainingRows.of_stored(self._model)).if_unchanged()

    def _snapshot(self) -> Self:
        """Return a shallow copy. A fit works on one, and then replaces all attributes at once."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        return self._model.predict(data, graph)

    def _add_guesses(self, prediction: Prediction, guesses: Guesses) -> None:
        self._model.add_guesses(prediction, guesses, self.classes_)

    def _fitted_device(self) -> torch.device:
        return self._model.ensemble.views.device

    def _fitted_rows(self, X: Any) -> Encoded:
        if X is None:
            rows, encoder = self._training_rows(), self.encoder_
            if rows.data is not None:
                return rows.data
            if (nodes := rows.nodes) is None or len(encoder.image_shape or encoder.shape) > 1:
                raise InputError(
                    "this model does not hold its rows, as it was saved or they were overwritten: "
                    "pass the rows of its fit as X="
                )
            x = nodes.standardizer.inverse_transform(nodes.rows.take(nodes.sample_nodes))
            return Encoded(encoder, x)
        data = self.encode(X)
        if len(data) != (n := len(self.transduction_)):
            raise InputError(f"X has {len(data):,} rows, but the model was fitted on {n:,}")
        return data

    def _latent_rows(self, data: Encoded) -> Matrix:
        return self._model.ensemble.views.transform(as_matrix(data.x))[0]["whitened"]

    def _derive_attributes(self) -> None:
        super()._derive_attributes()
        model, views = self._model, self._model.ensemble.views
        recalls = [each.recall for each in model.ensemble.predictors(GraphStudent)]
        recalls += [each.index.recall for each in model.ensemble.predictors(AllRowsPredictor)]
        self._rows = None
        self.transduction_ = self.classes_[decide(self.label_distributions_, model.decision)]
        self.weights_ = model.ensemble.fractions
        self.search_ = model.search
        self.feature_weights_ = views.learned.bandwidths(views.standardizer)
        self.feature_weight_names_ = self.encoder_.feature_names
        self.neighbour_recall_ = next(iter(recalls), None)
        self.priors_ = model.priors
        self.threshold_ = model.decision.threshold if model.decision else None
        self.novelty_ = model.novelty
        self.baseline_accuracy_ = model.commonest(self.classes_)[1]

    @property
    def _has_unlabeled(self) -> bool:
        return len(self.labeled_indices_) < len(self.transduction_)


def _describe_missed(model: Model, classes: np.ndarray) -> str | None:
    truth, predicted = model.held_out.classes, model.held_out.predicted
    found, total = (
        np.bincount(codes, minlength=len(classes)) for codes in (truth[truth == predicted], truth)
    )
    missed = sorted(np.flatnonzero(hardly_found(found, total)), key=lambda k: found[k] / total[k])
    if not missed:
        return None
    names = (f"{classes.tolist()[k]!r} ({found[k]} of {total[k]})" for k in missed)
    return (
        "of their held-out labels, these classes are hardly found: "
        f"{listed(names, 3, quoted=False)}. Label more of their rows, or look for one class with "
        "positive= and min_recall= (--positive, --min-recall)"
    )
