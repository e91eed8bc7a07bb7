"""What an audit is asked to show. The commands' flags import this, so it imports no library."""

from typing import NamedTuple


class Guarantee(NamedTuple):
    """The arguments of `dagefast audit`, with their defaults."""

    n: int = 300  # answers
    target: float = 0.95
    confidence: float = 0.9


USUAL = Guarantee()
