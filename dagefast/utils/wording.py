"""Parts of messages."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 5, *, quoted: bool = True) -> str:
    """Return the first few names, and the number of any others."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr if quoted else str, names[:most])) + more
