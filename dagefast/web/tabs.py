"""The tabs that show the page. Each has rows that no other is offered, and its own undo."""

import time
from dataclasses import dataclass, field

from dagefast.web.steps import Step

# A closed tab's row is offered again after this long. A hidden tab may ask only once a minute.
_HOLD_SECONDS = 90


@dataclass
class Tab:
    """One person at the page."""

    rows: list[int] = field(default_factory=list)  # the row that it shows, and then any like it
    steps: list[Step] = field(default_factory=list)  # the last one is undone first
    seen: float = 0


class Tabs:
    """The tabs by the names that they have given themselves."""

    def __init__(self) -> None:
        self._by_name: dict[str, Tab] = {}

    def visit(self, name: str) -> Tab:
        """Return a tab that has just made a request."""
        tab = self._by_name.setdefault(name, Tab())
        tab.seen = time.monotonic()
        return tab

    def release_rows(self) -> None:
        """Let every tab be offered a row anew."""
        for tab in self._by_name.values():
            tab.rows = []

    def held_rows(self, but: Tab | None = None) -> set[int]:
        """Return the rows that the open tabs show."""
        since = time.monotonic() - _HOLD_SECONDS
        tabs = (tab for tab in self._by_name.values() if tab is not but and tab.seen > since)
        return {row for tab in tabs for row in tab.rows}
