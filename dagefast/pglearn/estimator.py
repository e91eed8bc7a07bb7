"""PG-Learn as a scikit-learn classifier."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from dagefast.encode.classifier import SemiSupervisedClassifier
from dagefast.encode.features import Encoder, check_features
from dagefast.encode.labels import UNLABELED, Labels, encode_labels, encode_priors
from dagefast.ops._inputs import require_integer, require_real
from dagefast.pglearn.descent import Descent
from dagefast.pglearn.learn import Outcome, Problem, learn
from dagefast.pglearn.recipes import RECIPES, Recipe
from dagefast.pglearn.search import Effort


class PGLearn(SemiSupervisedClassifier):
    """Label spreading on a nearest-neighbour graph whose bandwidths and k are learned.

    Parameters
    ----------
    recipe : {"default", "paper", "grid", "rand_d", "minent"}
        Our best settings, the published ones, or one of the three baselines published with them.
    k : int, optional
        Neighbours per row. By default it is searched.
    mu : float in (0, 1), optional
        How far labels spread. By default the recipe decides.
    population, rounds : int, optional
        The search's budget: configurations side by side, and rounds of halving.
    priors : mapping or sequence of positive numbers, optional
        The classes' shares of all rows, where the labels' shares do not reflect them.
    time_limit : float, optional
        Seconds after which the search stops and its best graph so far labels the rows.
    unlabeled : default -1
        The marker of an unlabeled row, beside None, NaN and "". With None, -1 is a class.
    n_jobs : int, optional
        Threads. By default torch's count. The result does not depend on it.
    device : {"auto", "cpu", "cuda"}
    random_state : int, RandomState or Generator, optional
        Fixes the result, unless `time_limit` cuts the search short.

    Attributes
    ----------
    classes_ : (c,)
    transduction_ : (n,)
        A label for every row of X. Given labels are kept.
    label_distributions_ : (n, c)
        Rows sum to 1. They rank the classes, but are not calibrated.
    unreached_ : bool, (n,)
        Rows with no path to a label. Theirs is a guess from the nearest rows that have one.
    feature_weights_ : (d,)
        The bandwidths ``a_m``, in each column's own units. A data frame has one for each number
        column and each category, named by ``feature_weight_names_``.
    k_, mu_ : the settings in use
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

    def __init__(
        self,
        recipe: str = "default",
        *,
        k: int | None = None,
        mu: float | None = None,
        population: int | None = None,
        rounds: int | None = None,
        priors: Any = None,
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
        self.time_limit = time_limit
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, progress: Callable[[int, int], None] | None = None) -> Self:
        """Learn the graph, and label every row.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d)
            On any scale. NaN is a missing value.
        y : (n,)
        progress : callable, optional
            Called with the work done and the work in all, as the search goes on.
        """
        recipe, device = self._recipe(), self._device()
        effort = Effort(self._workers(), self._deadline(), progress or (lambda done, total: None))
        with self._computing():
            x = check_features(X)
            labels = encode_labels(y, self.unlabeled, x.shape[0])
            priors = None if self.priors is None else encode_priors(self.priors, labels.classes)
            encoder, rows = Encoder.fit_transform(x)
            problem = Problem.of(rows.to(device), encoder.scaling, labels, priors, recipe)
            outcome = learn(problem, recipe, self._seed(), effort)
            validate_data(self, x, skip_check_array=True)
            self._keep(encoder, labels, outcome, problem.node_of_row)
        warn_of_gaps(labels, outcome, self.unreached_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class distributions, (n, c), for rows taken as new and each on its own."""
        check_is_fitted(self)
        x = validate_data(self, check_features(X), skip_check_array=True, reset=False)
        with self._computing():
            rows = self._encoder.transform(x).to(self._model.reached.device)
            return self._model.predict(rows).cpu().numpy()

    def _recipe(self) -> Recipe:
        if not isinstance(self.recipe, str) or self.recipe not in RECIPES:
            raise ValueError(f"recipe must be one of {', '.join(RECIPES)}, not {self.recipe!r}")
        changes: dict[str, Any] = {
            name: require_integer(getattr(self, name), name, least=1)
            for name in ("k", "population", "rounds")
            if getattr(self, name) is not None
        }
        if self.mu is not None:
            changes["mu"] = require_real(self.mu, "mu", 0, 1, "()")
        return replace(RECIPES[self.recipe], **changes)

    def _keep(self, encoder: Encoder, labels: Labels, outcome: Outcome, nodes: Tensor) -> None:
        model = outcome.model
        distributions = model.distributions[nodes].cpu().numpy()
        given = np.flatnonzero(labels.codes != UNLABELED)
        distributions[given] = 0  # a copy of the row may carry another label
        distributions[given, labels.codes[given]] = 1
        self._encoder, self._model = encoder, model
        self.classes_ = labels.classes
        self.label_distributions_ = distributions
        self.transduction_ = labels.classes[distributions.argmax(axis=1)]
        self.unreached_ = ~model.reached[nodes].cpu().numpy()
        with np.errstate(over="ignore"):
            weights = model.nodes.factor * model.nodes.weights.double().cpu().numpy()
            self.feature_weights_ = weights * encoder.scaling.factors**2
        self.feature_weight_names_ = encoder.feature_names
        self.k_, self.mu_ = model.nodes.k, outcome.mu
        self.search_ = [_describe(descent) for descent in outcome.tried]


def _describe(descent: Descent) -> dict[str, Any]:
    configuration = descent.configuration
    return {
        "start": configuration.start,
        "unit_length": configuration.view is not None,
        "k": configuration.k,
        "steps": descent.steps,
        "held_out_loss": descent.loss,
        "held_out_accuracy": descent.accuracy,
    }


def warn_of_gaps(labels: Labels, outcome: Outcome, unreached: np.ndarray) -> None:
    alone = labels.classes[labels.counts == 1].tolist()
    if alone:
        names = ", ".join(map(repr, alone[:10])) + (", ..." if len(alone) > 10 else "")
        effect = "" if outcome.tried else ", so the graph is not learned"
        warnings.warn(
            f"nothing could be validated for the classes with only one label ({names}){effect}",
            UserWarning,
            stacklevel=3,
        )
    if unreached.any():
        warnings.warn(
            f"{unreached.sum()} of {len(unreached)} rows are unreached: no path in the graph leads "
            "from them to a label, so theirs are low-confidence guesses; label some of them",
            UserWarning,
            stacklevel=3,
        )
