"""Labels, folds, class priors and the resources of a fit, as all methods share them.

The commands' flags read an audit's defaults from this module, so it imports no library.
"""

from typing import NamedTuple


class Guarantee(NamedTuple):
    """The arguments of `dagefast audit`, with their defaults."""

    n: int = 300  # answers
    target: float = 0.95
    confidence: float = 0.9


USUAL = Guarantee()
