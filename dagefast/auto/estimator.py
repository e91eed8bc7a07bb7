"""AutoLabeler as a scikit-learn classifier."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.candidates import CANDIDATES
from dagefast.auto.committee import Hearing, convene
from dagefast.auto.network import Network, can_pay
from dagefast.auto.priors import estimate_priors, first_priors
from dagefast.dage.estimator import DAGE
from dagefast.dage.given_graph import check_graph
from dagefast.dage.preprocess import check_rows
from dagefast.dage.settings import require_choice
from dagefast.dage.spreading import balancing_factors
from dagefast.encode.classifier import SemiSupervisedClassifier
from dagefast.encode.features import Encoder
from dagefast.encode.labels import UNLABELED, Labels, encode_groups, encode_labels, encode_priors
from dagefast.pglearn.estimator import warn_of_gaps
from dagefast.pglearn.learn import Problem
from dagefast.pglearn.model import as_guess
from dagefast.pglearn.recipes import DEFAULT
from dagefast.pglearn.search import Effort


class AutoLabeler(SemiSupervisedClassifier):
    """A blend of graph methods, labels-only models and DAGE, weighed on held-out labels.

    Parameters
    ----------
    priors : mapping or sequence of positive numbers, optional
        The classes' shares of all rows. By default they are estimated.
    network : bool, optional
        Whether DAGE takes part. By default it does with a graph, or with 2,000 images or more.
    time_limit : float, optional
        Seconds after which the graph and the network stop learning. The quick candidates and the
        blend come on top.
    unlabeled, n_jobs, device, random_state : as for `PGLearn`

    Attributes
    ----------
    classes_, transduction_, label_distributions_, unreached_ : as for `PGLearn`
    summary_ : str
        One line: what was chosen, and why.
    weights_ : dict
        Each candidate's share of the blend, the largest first.
    priors_ : (c,)
        The classes' shares of all rows, given or estimated.

    Examples
    --------
    >>> X = [[0.0], [0.1], [0.2], [0.3], [5.0], [5.1], [5.2], [5.3]]
    >>> y = ["low", "low", None, None, "high", "high", None, None]
    >>> model = AutoLabeler(random_state=0).fit(X, y)
    >>> model.transduction_[[2, 7]].tolist(), model.predict([[4.0]]).tolist()
    (['low', 'high'], ['high'])
    """

    def __init__(
        self,
        *,
        priors: Any = None,
        network: bool | None = None,
        time_limit: float | None = None,
        unlabeled: Any = UNLABELED,
        n_jobs: int | None = None,
        device: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.priors = priors
        self.network = network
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
        progress: Callable[[int, int], None] | None = None,
    ) -> Self:
        """Hear every candidate, and label every row.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d); or images, as for `DAGE`
        y : (n,)
        groups : (n,), optional
            Rows of one group, such as a subject, are held out together.
        graph : sparse matrix of shape (n, n), optional
            Weights of edges between the rows of X, for DAGE.
        progress : callable, optional
            Called with the work done and the work in all.
        """
        device, seed, report = self._device(), self._seed(), progress or (lambda done, total: None)
        if self.network is not None:
            require_choice(self.network, "network", (True, False))
        effort = Effort(self._workers(), self._deadline(), report)
        with self._computing():
            x = check_rows(X)
            labels = encode_labels(y, self.unlabeled, x.shape[0])
            graph = None if graph is None else check_graph(graph, x.shape[0])
            given = None if self.priors is None else encode_priors(self.priors, labels.classes)
            encoder, rows = Encoder.fit_transform(_flat(x))
            problem = Problem.of(rows.to(device), encoder.scaling, labels, given, DEFAULT)
            priors = torch.from_numpy(first_priors(labels) if given is None else given)
            priors = priors.to(device, torch.float32)
            trains = can_pay(x, graph, effort.deadline) if self.network is None else self.network
            total = 400 if trains else 100
            effort = replace(effort, progress=lambda done, _: report(done, total))
            hearing = convene(problem, priors, _groups_of_labels(groups, labels), seed, effort)

            codes, loudness = torch.from_numpy(labels.codes).to(device), hearing.committee.loudness
            logits = hearing.logits[problem.node_of_row]
            is_judge = (
                hearing.folds == hearing.folds.max().clamp(min=0) if trains else hearing.folds >= 0
            )
            judges, held_out = (codes >= 0).nonzero()[is_judge, 0], hearing.held_out[is_judge]
            network = None
            if trains:
                model = DAGE(priors=given, n_jobs=self.n_jobs, device=device, random_state=seed)
                network = Network.train(
                    model,
                    x,
                    graph,
                    codes,
                    judges,
                    held_out / loudness,
                    effort.deadline,
                    lambda step, steps: report(100 + 300 * step // steps, total),
                )
                logits = network.join(logits / loudness, model.label_distributions_)
                held_out = network.join(
                    held_out / loudness, model.label_distributions_[judges.cpu()]
                )

            shares = logits.double().softmax(1)
            if given is None:
                priors = estimate_priors(shares, held_out.softmax(1), codes[judges])
            validate_data(self, _flat(x), skip_check_array=True)
            self._encoder, self._committee, self._network = encoder, hearing.committee, network
            self._class_factors = balancing_factors(shares, priors.double(), strength=1)
            # Known edges and images' likeness reach further than the learned graph.
            reached = hearing.graph.model.reached[problem.node_of_row] | (network is not None)
            self._keep(labels, self._distributions(logits, reached), reached, priors, hearing)
        warn_of_gaps(labels, hearing.graph, self.unreached_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class distributions, (n, c), for rows taken as new and each on its own."""
        check_is_fitted(self)
        with self._computing():
            x = check_rows(X)
            flat = validate_data(self, _flat(x), skip_check_array=True, reset=False)
            committee = self._committee
            logits, is_near = committee.logits(
                self._encoder.transform(flat).to(committee.weights.device)
            )
            if self._network:
                logits = self._network.join(
                    logits / committee.loudness, self._network.model.predict_proba(x)
                )
            return self._distributions(logits, is_near)

    def _distributions(self, logits: Tensor, is_known: Tensor) -> np.ndarray:
        shares = F.normalize(logits.double().softmax(1) * self._class_factors, p=1, eps=1e-300)
        return shares.where(is_known[:, None], as_guess(shares)).cpu().numpy()

    def _keep(
        self, labels: Labels, shares: np.ndarray, reached: Tensor, priors: Tensor, hearing: Hearing
    ) -> None:
        given = np.flatnonzero(labels.codes != UNLABELED)
        shares[given] = np.eye(len(labels.classes))[labels.codes[given]]
        self.classes_, self.label_distributions_ = labels.classes, shares
        self.transduction_ = labels.classes[shares.argmax(axis=1)]
        self.unreached_, self.priors_ = ~reached.cpu().numpy(), priors.double().cpu().numpy()

        committee = hearing.committee
        titles = [candidate.title_in(committee.views) for candidate in CANDIDATES.values()]
        weights = (committee.weights / committee.loudness).tolist()
        if self._network:
            theirs, own = (self._network.weights / self._network.weights.sum()).tolist()
            titles, weights = [*titles, "DAGE"], [*(theirs * weight for weight in weights), own]
        totals = dict.fromkeys(titles, 0.0)  # two views may be one
        for title, weight in zip(titles, weights, strict=True):
            totals[title] += weight
        self.weights_ = dict(sorted(totals.items(), key=lambda each: -each[1]))
        self.summary_ = _summary(self.weights_, int((hearing.folds >= 0).sum()))


def _flat(x: Any) -> Any:
    """Images as rows of pixels."""
    return x.flatten(1).cpu().numpy() if isinstance(x, Tensor) else x


def _groups_of_labels(groups: Any, labels: Labels) -> np.ndarray | None:
    return None if groups is None else encode_groups(groups, len(labels.codes))[labels.codes >= 0]


def _summary(weights: dict[str, float], judges: int) -> str:
    first, second, third = (f"{title} ({share:.0%})" for title, share in list(weights.items())[:3])
    leaders = f"led by {first}, {second} and {third}"
    if judges == 0:
        return f"Used the fixed blend, {leaders}: no label could be held out to judge by."
    return f"Chose a blend {leaders}: that mix best explained {judges:,} held-out labels."
