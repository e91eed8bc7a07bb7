"""AutoLabeler as a scikit-learn classifier."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.auto import pipeline
from dagefast.auto.dage_stage import should_train
from dagefast.auto.recipe import DEFAULT, Recipe
from dagefast.auto.state import FitState
from dagefast.auto.suggest import cold_start, query
from dagefast.auto.user_stage import check_estimators
from dagefast.base import STORED_NAMES, Prediction, SemiSupervisedClassifier
from dagefast.core.context import FitContext, Progress, fit_context
from dagefast.core.labeled import LabeledSet
from dagefast.core.labels import UNLABELED, Labels, encode_groups, encode_labels, encode_priors
from dagefast.core.priors import with_class_weights
from dagefast.dage.estimator import DAGE
from dagefast.description import (
    DiagnosticsDescription,
    EnsembleDescription,
    FitDescription,
    GraphDescription,
)
from dagefast.diagnostics.accuracy import coverage_table
from dagefast.diagnostics.leakage import find_leakage
from dagefast.diagnostics.near_duplicates import near_duplicate_fraction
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
from dagefast.utils.validation import require_choice, require_integer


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
        `groups`, it is that of the rows whose group has no label.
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
    )
    _RECIPE: ClassVar[Recipe] = DEFAULT
    _USES_N_GRAMS = True

    _state: FitState | None

    def __init__(
        self,
        *,
        priors: Any = None,
        network: bool | None = None,
        estimators: Any = None,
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
        self._warn_of_gaps(labels, has_learned=bool(self.search_))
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
        labels = encode_labels(y, self.unlabeled, len(self.transduction_))
        if labels.classes.tolist() != self.classes_.tolist():
            state = replace(state, learned=None)
        device, uses_network = self._ensemble.base.weights.device, bool(self._ensemble.network)
        with fit_context(self._workers(), deadline, progress, None) as context, self._computing():
            self._fit_labels(labels, state, self.encoder_, device, uses_network, context)
        self._warn_of_gaps(labels, has_learned=bool(self.search_))
        return self

    def predict_proba(self, X: Any, graph: Any = None) -> np.ndarray:
        """Return calibrated class probabilities, (n, c), for rows taken as new.

        A model that was fitted with a graph also takes `graph`, the edges between these rows.
        """
        return self.predict_details(X, graph).proba

    def predict(self, X: Any, graph: Any = None) -> np.ndarray:
        """Return the likeliest class of each row, by `predict_proba`."""
        likeliest = self.predict_proba(X, graph).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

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
        confidence = self.label_distributions_.max(axis=1)
        with self._computing():
            return query(self._ensemble, self._diagnostics, confidence, self.labeled_indices_, n)

    def coverage(self) -> pd.DataFrame:
        """Return the unlabeled rows kept at some least confidences, and their expected error."""
        check_is_fitted(self)
        confidence = self.label_distributions_.max(axis=1)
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
        return Prediction(self.label_distributions_, self.unreached_, is_novel(self.novelty_))

    def describe(self) -> FitDescription:
        """Return the learned graph, the stacking weights and the diagnostics."""
        check_is_fitted(self)
        index = self._ensemble.base.pglearn.index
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
        return fields | {"settings": fields["settings"] | {"estimators": None}}

    def _check_settings(self) -> None:
        check_search(self.neighbours)
        check_estimators(self.estimators)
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
        priors = None if self.priors is None else encode_priors(self.priors, labels.classes)
        codes = torch.from_numpy(labels.without_rows(state.unreadable_rows).codes)
        labeled = moved_to(device, LabeledSet.from_codes(codes, len(labels.classes), state.groups))
        network = DAGE(priors=priors, n_jobs=self.n_jobs, device=device, random_state=state.seed)
        task = pipeline.Task(
            n_rows=len(codes),
            labeled_rows=with_class_weights(labeled, priors),
            given_priors=priors,
            search=check_search(self.neighbours),
            network=network if uses_network else None,
            estimators=check_estimators(self.estimators),
            recipe=self._RECIPE,
        )
        fit = pipeline.fit(task, state, context)
        prediction = fit.diagnostics.calibrate(fit.result.raw)
        if state.groups is None:
            _warn_of_near_duplicates(fit)
        if state.data is not None:  # a loaded model keeps its findings
            rows, classes = labeled.indices.cpu().numpy(), labeled.classes.cpu().numpy()
            self.giveaways_ = find_leakage(state.data, rows, classes)
        self._ensemble = fit.result.ensemble
        self._diagnostics = fit.diagnostics
        self._state = fit.state
        self.search_ = fit.search
        self._set_labels(encoder, state.unreadable_rows, labels, prediction)

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        return self._diagnostics.calibrate(self._ensemble.predict(data, graph))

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
        choice = _describe_weights(self.weights_, bool(comparison.n_validation.any()))
        self.summary_ = f"{choice} {comparison}"


def _describe_weights(weights: dict[str, float], was_validated: bool) -> str:
    *others, last = (f"{title} ({weight:.0%})" for title, weight in list(weights.items())[:3])
    choice = "Chose a blend" if was_validated else "Used the fixed blend,"
    return f"{choice} led by {', '.join(others)} and {last}."


def _warn_of_near_duplicates(fit: pipeline.Fit) -> None:
    if fraction := near_duplicate_fraction(
        fit.prepared.clusters, fit.supervision.validation.labeled
    ):
        warnings.warn(
            f"{fraction:.0%} of the labels have a labeled near-duplicate, as repeated measurements "
            "of one subject do, so the estimated accuracy will not hold for new subjects: name "
            "them with groups= or --group",
            DagefastWarning,
            stacklevel=4,
        )
