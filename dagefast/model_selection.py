"""Cross-validation where most rows have no label."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils import indexable

from dagefast.core.labels import UNLABELED, encode_groups, split_labels
from dagefast.exceptions import InputError
from dagefast.store.schema import pickled
from dagefast.utils.validation import as_input_error


@pickled
class LabeledKFold(BaseCrossValidator):
    """Stratified folds that test on labeled rows only, and train on all the other rows.

    With it, any scikit-learn scorer works in ``cross_val_score`` and ``GridSearchCV``.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2.
    unlabeled : object, default=-1
        The value in ``y`` that marks an unlabeled row, beside None, NaN and "".
    random_state : int or None, default=0
        The seed for the shuffle of the labeled rows.

    Examples
    --------
    >>> y = [0, 0, 1, 1, -1, -1, -1]
    >>> [(len(train), len(test)) for train, test in LabeledKFold(2).split(np.eye(7), y)]
    [(5, 2), (5, 2)]
    """

    __metadata_request__split: ClassVar = {"groups": True}  # for scikit-learn's routing

    def __init__(
        self, n_splits: int = 5, *, unlabeled: Any = UNLABELED, random_state: int | None = 0
    ) -> None:
        self.n_splits = n_splits
        self.unlabeled = unlabeled
        self.random_state = random_state

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Generate the training and test rows of each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. Only their number is used.
        y : array-like of shape (n_samples,)
            The labels, some of them missing.
        groups : array-like of shape (n_samples,), optional
            The rows of a group, such as a subject, are held out together: a fold trains on none of
            the rows of its test groups, labeled or not.

        Yields
        ------
        train : ndarray
            The unlabeled rows, and the labeled rows of the other folds.
        test : ndarray
            The labeled rows of this fold.
        """
        with as_input_error():  # lengths that differ
            X, y, groups = indexable(X, y, groups)
        codes = None if groups is None else encode_groups(groups, len(groups))
        for train, test in super().split(X, y, codes):
            yield train if codes is None else train[~np.isin(codes[train], codes[test])], test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object, optional
            Ignored. They are there for scikit-learn's interface.

        Returns
        -------
        int
            The value of ``n_splits``.
        """
        return self.n_splits

    def _iter_test_indices(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[np.ndarray]:
        is_labeled, given = split_labels(y, self.unlabeled)
        rows = np.flatnonzero(is_labeled)
        with as_input_error():  # n_splits, random_state, and too few labels for so many folds
            _, codes = np.unique(given, return_inverse=True)
            kind = StratifiedKFold if groups is None else StratifiedGroupKFold
            splitter = kind(self.n_splits, shuffle=True, random_state=self.random_state)
            folds = list(splitter.split(rows, codes, None if groups is None else groups[rows]))
        if not all(len(test) for _, test in folds):
            raise InputError(f"too few groups have a label to fill {self.n_splits} folds")
        for _, test in folds:
            yield rows[test]
