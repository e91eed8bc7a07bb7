"""When to stop labeling.

An estimate from labels that were picked for being hard is too rough for that. So the advice goes by
stabilising predictions (Bloodgood and Vijay-Shanker, 2009): whether new labels still change any.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dagefast.utils.validation import listed

_WINDOW = 20  # labels
_MIN_LABELS_PER_CLASS = 3
# Fractions of all rows that the window's labels have given another class.
_SETTLED, _SLOWING = 0.02, 0.05
_MAX_NAMED = 3


class Advice(NamedTuple):
    """A sentence, and whether it is to stop."""

    text: str
    stop: bool = False


class Stability:
    """Remembers the classes that the rows had some labels ago."""

    def __init__(self) -> None:
        self._history: list[tuple[int, np.ndarray]] = []
        self.changed: float | None = None  # None until there are enough labels to tell

    def add(self, n_labels: int, predicted: np.ndarray) -> None:
        """Note each row's class or -1 after this many labels, and compare with earlier ones."""
        history = [entry for entry in self._history if entry[0] < n_labels]  # unless undone
        earlier = [entry for entry in history if entry[0] <= n_labels - _WINDOW]
        self.changed = None
        if earlier:
            before = earlier[-1][1]
            self.changed = float(np.mean((before != predicted)[(before >= 0) & (predicted >= 0)]))
        self._history = [*history[max(len(earlier) - 1, 0) :], (n_labels, predicted)]


def advise(counts: Mapping[str, int], changed: float | None) -> Advice:
    """Take each class's number of labels, and `Stability.changed`."""
    if len(counts) < 2:
        return Advice("Add your classes, and label some rows of at least two.")
    if few := sorted(
        (n for n in counts if counts[n] < _MIN_LABELS_PER_CLASS), key=counts.__getitem__
    ):
        rest = f"under {_MIN_LABELS_PER_CLASS} labels: {listed(few, _MAX_NAMED, quoted=False)}."
        if changed is not None and changed < _SETTLED:
            return Advice(
                f"You can stop, unless you expect rows of the classes with {rest}",
                stop=True,
            )
        return Advice(f"Keep going. These classes have {rest}")
    if changed is None:
        return Advice(f"Keep going: it takes {_WINDOW} more labels to see whether they still help.")
    effect = f"the last {_WINDOW} labels changed the class of {changed:.1%} of the rows."
    if changed < _SETTLED:
        return Advice(f"You can stop, and audit the result: {effect}", stop=True)
    return Advice(f"{'Nearly there' if changed < _SLOWING else 'Keep going'}: {effect}")
