"""AutoLabeler as a scikit-learn classifier."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.auto import audit, class_names, findings, pipeline, positive_only
from dagefast.auto.dage_stage import should_train
from dagefast.auto.fitted import FittedEnsemble
from dagefast.auto.recipe import DEFAULT, Recipe
from dagefast.auto.state import FitState, Table, checksum_of
from dagefast.auto.targets import encode_targets, positive_code, with_classes_to_fit
from dagefast.auto.user_stage import check_estimators
from dagefast.base import STORED_NAMES, SemiSupervisedClassifier
from dagefast.core.context import FitContext, Progress, fit_context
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
from dagefast.dage.estimator import DAGE
from dagefast.diagnostics.drift import DriftProfile, Evidence
from dagefast.diagnostics.leakage import find_leakage
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.graph.adjacency import check_graph
from dagefast.graph.neighbours import check_search
from dagefast.ops.inputs import as_rows
from dagefast.ops.runtime.devices import moved_to
from dagefast.store.schema import stored
from dagefast.utils.validation import (
    require_choice,
    require_real,
)


@stored("AutoLabeler", **STORED_NAMES, _ensemble="_blend", _diagnostics="_assessment")
class AutoLabeler(FittedEnsemble):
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
        The classes' proportions that the labels are drawn to, given or estimated.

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
        *("_evidence", "_drift_profile", "certificate_", "_audit_seed"),
    )
    _RECIPE: ClassVar[Recipe] = DEFAULT
    _USES_N_GRAMS = True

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
        require_same_order(index_of(X), groups, "groups")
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
                checksum=checksum_of(data),
                table=Table.of(X, data, labels),
                index=index_of(X),
            )
            uses_network = self.network
            if uses_network is None:
                uses_network = should_train(data, context.seconds_left, self._RECIPE)
            model, device = self._snapshot(), self.device_for(data)
            model._fit_labels(labels, state, data.encoder, device, uses_network, context)
        self.__dict__ = model.__dict__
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
        require_same_order(state.index, y, "y")
        labels = self.encode_labels(y, len(self.transduction_))
        device, uses_network = self._ensemble.base.weights.device, bool(self._ensemble.network)
        with fit_context(self._workers(), deadline, progress, None) as context, self._computing():
            model, state = self._snapshot(), self._encoded_anew(state.if_unchanged(), labels)
            encoder = self.encoder_ if state.data is None else state.data.encoder
            model._fit_labels(labels, state, encoder, device, uses_network, context)
        self.__dict__ = model.__dict__
        return self

    def encode_labels(self, y: Any, n: int) -> Labels:
        """Check the labels against `classes` and `positive`. Some classes may have none."""
        return encode_targets(y, n, self.unlabeled, self.classes, self.positive, self.embed)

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

    def _encoded_anew(self, state: FitState, labels: Labels) -> FitState:
        """Judge a table's texts again, once its labels have grown as they must to learn again."""
        table, count = state.table, int(labels.counts.sum())
        if table is None or count < (1 + self._RECIPE.learn_again_at) * table.n_labels:
            return state
        data, table = self.encode_training_data(table.frame, labels), table._replace(n_labels=count)
        old, new = (
            [(c.kind, c.weight) for c in e.columns or []] for e in (self.encoder_, data.encoder)
        )
        if old != new:
            state = replace(state, data=data, checksum=checksum_of(data))
            state = replace(state, nodes=None, prepared=None, learned=None)
        return replace(state, table=table)

    def _fit_labels(
        self,
        labels: Labels,
        state: FitState,
        encoder: Encoder,
        device: torch.device,
        uses_network: bool,
        context: FitContext,
    ) -> None:
        """Run the pipeline, and set the fitted attributes."""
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
            standardizer = fit.result.ensemble.standardizer
            self._evidence = Evidence.fit(state.data, standardizer, given, state.scipy_graph)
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
        self._audit_seed = audit.order_seed(state.seed, self.labeled_indices_, prediction.codes)
        for message in findings.warnings_of(fit, self.class_report_):
            warnings.warn(message, DagefastWarning, stacklevel=3)
        self._warn_of_gaps(
            labels, has_learned=bool(self.search_), has_names=uses_names, stacklevel=4
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_ensemble" in state and "class_shares_" not in state:  # of an older version
            self._derive_attributes()
