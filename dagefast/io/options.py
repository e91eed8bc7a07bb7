"""What the user says about a file and its columns. Each field stands for the flag of its name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dagefast.encode import Kind
from dagefast.encode.parsing import DecimalMark


@dataclass(frozen=True)
class FileOptions:
    """How to open a file. What is None is detected."""

    sheet: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_line: int | None = None  # counted from 1
    no_header: bool = False
    quotes: bool | None = None  # whether quotes enclose cells
    features: str | None = None  # the name of an array
    # Not a flag. For converting a labeling folder of version 1, whose checksum is of the cells as
    # they were read then: a merged cell in its first row alone, rows of titles as data, and so on.
    as_released: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """How to split a file into features and labels."""

    label: str | None = None
    labels: Sequence[Path] = ()  # files with more labels; a later one overrules an earlier one
    weak_label: Sequence[str] = ()
    unlabeled: str | None = None
    id_column: str | None = None
    ignore: Sequence[str] = ()
    group: str | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    decimal: DecimalMark | None = None
    dates: Literal["dmy", "mdy"] | None = None
    classes: Path | None = None  # a file with a class on each line
    file: FileOptions = FileOptions()

    @property
    def spelling(self) -> dict[str, Any]:
        """The fields of `ColumnHints` that the flags give."""
        day_first = None if self.dates is None else self.dates == "dmy"
        return {"decimal_mark": self.decimal, "day_first": day_first}

    @property
    def left_out(self) -> list[str]:
        """The columns, beside the label and the identifier, that are not learned from."""
        return [*self.ignore, *self.weak_label, *filter(None, [self.group])]
