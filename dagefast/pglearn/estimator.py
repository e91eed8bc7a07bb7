"""PG-Learn as a scikit-learn classifier."""

from dataclasses import replace
from typing import Any, Self

import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.base import FitDescription, GraphDescription, SemiSupervisedClassifier
from dagefast.core.context import Progress, fit_context
from dagefast.core.labeled import LabeledSet
from dagefast.core.labels import UNLABELED, encode_priors
from dagefast.core.priors import with_class_weights
from dagefast.diagnostics.calibration import Prediction
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.encode.standardize import Standardizer
from dagefast.exceptions import InputError
from dagefast.graph.classifier import GraphClassifier, GraphData
from dagefast.graph.neighbours import check_search
from dagefast.matrix import Matrix
from dagefast.pglearn.recipes import RECIPES, Recipe
from dagefast.pglearn.search import choose_mu, search_sample
from dagefast.store.schema import stored
from dagefast.utils.validation import require_choice, require_integer, require_real


@stored
class PGLearn(SemiSupervisedClassifier):
    """Label spreading on a nearest-neighbour graph whose bandwidths and k are learned.

    This is PG-Learn (Wu, Zhao and Akoglu, 2018).

    Parameters
    ----------
    recipe : {"default", "paper", "authors", "grid", "rand_d", "minent"}
        Our best settings; the published method; that of its authors' scripts, whose loss is on
        normalised scores; or one of the three baselines that were published with it.
    k : int, optional
        Neighbours per row. By default it is searched.
    mu : float in (0, 1), optional
        How far labels spread. By default the recipe decides.
    population, rounds : int, optional
        The search's budget: configurations side by side, and rounds of halving.
    priors : mapping or sequence of positive numbers, optional
        The classes' proportions among all rows, where those of the labels do not reflect them.
    neighbours : {"auto", "exact", "approximate"}
        How the graph of all rows is searched. On the CPU, "auto" searches large data within
        overlapping clusters, and `neighbour_recall_` says how much that has found.
    embed : str or path, optional
        A pretrained model for texts or images: a Hugging Face name, or a folder.
    time_limit : float, optional
        Seconds for the whole fit. The search stops early, and its best graph labels the rows.
    unlabeled : default -1
        The marker of an unlabeled row, beside None, NaN and "". With None, -1 is a class.
    n_jobs : int, optional
        Threads. By default torch's count. The result does not depend on it.
    device : {"auto", "cpu", "cuda"}
        "auto" takes a GPU if there is one, unless the data is too small to gain from it.
    random_state : int, RandomState or Generator, optional
        Fixes the result, unless `time_limit` cuts the search short.

    Attributes
    ----------
    classes_ : (c,)
        The classes, sorted.
    transduction_ : (n,)
        A label for every row of X. Given labels are kept.
    label_distributions_ : (n, c)
        Rows sum to 1. They rank the classes, but are not calibrated.
    unreached_ : bool, (n,)
        Rows with no path to a label. Theirs is a guess from the nearest rows that have one.
    feature_weights_ : (d,)
        The bandwidths ``a_m``, in each column's own units. A data frame has one for each number
        column and each category, named by ``feature_weight_names_``.
    feature_weight_names_ : list of str
        The name of each of those features.
    k_, mu_ : int and float
        The settings in use.
    neighbour_recall_ : float or None
        After an approximate search, the fraction of the true neighbours found, on a sample.
    search_ : list of dict
        The configurations that were tried, the chosen one first. Their held-out scores steered
        the search, so they are no estimate of accuracy.

    Examples
    --------
    >>> X = [[0.0], [0.1], [0.2], [0.3], [5.0], [5.1], [5.2], [5.3]]
    >>> y = ["low", "low", None, None, "high", "high", None, None]
    >>> model = PGLearn(random_state=0).fit(X, y)
    >>> model.transduction_[[2, 7]].tolist(), model.predict([[4.0]]).tolist()
    (['low', 'high'], ['high'])
    """

    _STORED = (*SemiSupervisedClassifier._STORED, "_standardizer", "_classifier", "mu_", "search_")

    def __init__(
        self,
        recipe: str = "default",
        *,
        k: int | None = None,
        mu: float | None = None,
        population: int | None = None,
        rounds: int | None = None,
        priors: Any = None,
        neighbours: str = "auto",
        embed: Any = None,
        time_limit: float | None = None,
        unlabeled: Any = UNLABELED,
        n_jobs: int | None = None,
        device: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.recipe = recipe
        self.k = k
        self.mu = mu
        self.population = population
        self.rounds = rounds
        self.priors = priors
        self.neighbours = neighbours
        self.embed = embed
        self.time_limit = time_limit
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, *, scheduler: Any = None, progress: Progress | None = None
    ) -> Self:
        """Learn the graph, and label every row.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d); or texts, or images
            On any scale. NaN is a missing value.
        y : (n,)
            A label for each row, or the mark of an unlabeled one.
        scheduler : str or distributed.Client, optional
            A Dask cluster to run the search on. The result is the same.
        progress : callable, optional
            Called with the work done and the work in all, as the search goes on.
        """
        recipe = self._recipe()
        with fit_context(self._workers(), self._deadline(), progress, scheduler) as context:
            data, labels = self._encode_for_fit(X, y)
            device = self.device_for(data)
            priors = None if self.priors is None else encode_priors(self.priors, labels.classes)
            with self._computing():
                x = as_matrix(data.x)
                standardizer = Standardizer.fit(x, data.encoder.common_unit)
                codes = torch.from_numpy(labels.without_rows(list(data.image_errors)).codes)
                labeled = LabeledSet.from_codes(codes.to(device), len(labels.classes))
                if priors is not None or recipe.balance:
                    labeled = with_class_weights(labeled, priors)
                nodes = GraphData.from_rows(standardizer.transform(x).to(device), labeled)
                trials, config = search_sample(
                    nodes.rows, nodes.labeled, standardizer, recipe, self._seed(), context
                )
                mu = choose_mu(recipe, nodes.rows, nodes.labeled)
                classifier = GraphClassifier.fit(
                    nodes.rows,
                    nodes.labeled,
                    config,
                    mu=mu,
                    iterations=recipe.iterations,
                    equal_mass=recipe.balance,
                    search=recipe.neighbours,
                )
                proba = classifier.proba[nodes.node_of_row].cpu().numpy()
                reached = classifier.reached[nodes.node_of_row].cpu().numpy()
        self._standardizer = standardizer
        self._classifier = classifier
        self.mu_ = mu
        self.search_ = [trial.describe() for trial in trials]
        self._set_labels(
            data.encoder, data.image_errors, labels, Prediction.from_proba(proba, ~reached)
        )
        self._warn_of_gaps(labels, has_learned=bool(trials))
        return self

    def describe(self) -> FitDescription:
        """Return the learned graph and its search."""
        check_is_fitted(self)
        graph = GraphDescription(
            feature_names=self.feature_weight_names_,
            bandwidths=self.feature_weights_,
            standardized_weights=self._classifier.index.weights.cpu().numpy(),
            k=self.k_,
            mu=self.mu_,
            search=self.search_,
            neighbour_recall=self.neighbour_recall_,
        )
        return FitDescription({"graph": {}}, graph=graph)

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        if graph is not None:
            raise InputError("this model takes no edges: PG-Learn learns its graph")
        proba, reached = self._classifier.predict(self._standardized(data))
        return Prediction.from_proba(proba.cpu().numpy(), ~reached.cpu().numpy())

    def _fitted_device(self) -> torch.device:
        return self._classifier.reached.device

    def _latent_rows(self, data: Encoded) -> Matrix:
        rows = self._classifier.transform(self._standardized(data))
        return rows.scale_columns(self._classifier.index.weights.sqrt())

    def _standardized(self, data: Encoded) -> Matrix:
        return self._standardizer.transform(as_matrix(data.x)).to(self._fitted_device())

    def _recipe(self) -> Recipe:
        recipe = RECIPES[require_choice(self.recipe, "recipe", tuple(RECIPES))]
        changes: dict[str, Any] = {
            name: require_integer(getattr(self, name), name, minimum=1)
            for name in ("k", "population", "rounds")
            if getattr(self, name) is not None
        }
        if self.mu is not None:
            changes["mu"] = require_real(self.mu, "mu", 0, 1, "()")
        return replace(recipe, neighbours=check_search(self.neighbours), **changes)

    def _derive_attributes(self) -> None:
        super()._derive_attributes()
        self.feature_weights_ = self._classifier.bandwidths(self._standardizer)
        self.feature_weight_names_ = self.encoder_.feature_names
        self.k_ = self._classifier.index.k
        self.neighbour_recall_ = self._classifier.index.recall
