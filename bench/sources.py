"""Simulated sources of weak labels. No language model and no person has made any of these guesses.

A source is made from a task's other rows, which the fit does not see, or from the true classes and
noise. Its guesses are class codes, with -1 where it abstains.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from bench.peers import features

_LEAST, _MOST = 0.6, 0.9  # of a source's guesses are right
_MAX_RULES = 12


@dataclass
class Simulator:
    """Makes sources for the first `n` rows. The others are its own."""

    x: Any  # the peers' features
    truth: np.ndarray
    n: int
    rng: np.random.Generator

    @classmethod
    def of(cls, kind: str, x: Any, truth: np.ndarray, n: int, seed: int) -> "Simulator":
        """Take all rows as they come."""
        return cls(features(kind, x), truth, n, np.random.default_rng([seed, 5]))

    def independent(self) -> np.ndarray:
        """Err at random: half the time with one class that is mistaken for the true one."""
        truth, c, rng = self.truth[: self.n], self.truth.max() + 1, self.rng
        usual = (np.arange(c) + rng.integers(1, c, c))[truth]
        wrong = np.where(rng.random(self.n) < 0.5, usual, truth + rng.integers(1, c, self.n)) % c
        return np.where(rng.random(self.n) < rng.uniform(_LEAST, _MOST), truth, wrong)

    def hard_rows(self) -> np.ndarray:
        """Err most where a linear model is unsure, and then with the classes that it prefers."""
        is_true = self.truth[: self.n, None] == np.arange(self.truth.max() + 1)
        scores = np.log(self._linear_model(len(self.truth)) + 0.1 / is_true.shape[1])
        scores = scores / 2 + self.rng.gumbel(size=scores.shape)
        leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        bonus = -np.quantile(leads, 1 - self.rng.uniform(_LEAST, _MOST))
        return (scores + bonus * is_true).argmax(axis=1)

    def weak_model(self) -> np.ndarray:
        """Fit a linear model to so many other rows that it comes near an accuracy that is drawn."""
        tried = [self._linear_model(size).argmax(axis=1) for size in (15, 40, 120, 400, 2000)]
        wanted = self.rng.uniform(_LEAST, _MOST)
        return min(tried, key=lambda own: abs(np.mean(own == self.truth[: self.n]) - wanted))

    def rules(self) -> np.ndarray:
        """Return (n, rules). Each names one class by a keyword, or by limits on a few columns.

        A rule is a small tree's leaf, in which 60% or more of the simulator's rows have its class.
        """
        x, truth, found = self.x[self.n :], self.truth[self.n :], []
        commonest = pd.Series(truth).value_counts().index
        for code in np.resize(commonest, 4 * len(commonest)):
            settings = {"max_features": 0.3, "random_state": self.rng.integers(2**31)}
            tree = DecisionTreeClassifier(max_depth=3, min_samples_leaf=4, **settings)
            nodes = tree.fit(x, truth == code).tree_
            precision = nodes.value[:, 0, -1]
            is_rule = (nodes.children_left < 0) & (precision >= _LEAST)
            if nodes.node_count > 1 and is_rule.any() and len(found) < _MAX_RULES:
                leaf = np.argmax(is_rule * nodes.n_node_samples * (precision - 0.5))
                found.append(np.where(tree.apply(self.x[: self.n]) == leaf, code, -1))
        return np.column_stack(found or [np.full(self.n, -1)])

    def useless(self) -> np.ndarray:
        """Guess the classes in their proportions, whatever the row."""
        return self.rng.permutation(self.truth[: self.n])

    def contrary(self) -> np.ndarray:
        """Guess as `independent` does, and then name another class at random."""
        c = self.truth.max() + 1
        return (self.independent() + self.rng.integers(1, c, self.n)) % c

    def _linear_model(self, size: int) -> np.ndarray:
        x, truth = self.x[self.n :][:size], self.truth[self.n :][:size]
        proba = np.zeros((self.n, self.truth.max() + 1))
        if len(set(truth)) == 1:
            proba[:, truth[0]] = 1
            return proba
        model = LogisticRegression(C=10 if sp.issparse(x) else 1, max_iter=50).fit(x, truth)
        proba[:, model.classes_] = model.predict_proba(self.x[: self.n])
        return proba
