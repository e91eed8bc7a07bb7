"""A table's columns as a model holds them, and what is known of them before a fit."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Final

from dagefast.encode import Kind
from dagefast.encode.cells import fold_case, value_of
from dagefast.encode.image_files import Levels
from dagefast.encode.parsing import DecimalMark
from dagefast.encode.words import Vocabulary
from dagefast.store.schema import stored

# The kind of a text that says nothing of the labels. Model files and run.json hold this value.
UNINFORMATIVE: Final = "idle"
DEEP_PIXELS: Final = "levels"  # the unit of images whose pixels the offset and weight scale

Ready = dict[int, Any]  # by a column's position: its numbers or features, or None if not known yet


@stored
@dataclass(frozen=True)
class Column:
    """A column's kind, and all that is needed to turn its cells into features."""

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()  # or parts. None was seen only once, and so links no rows.
    n_unparsed: int = 0  # cells of a number or date column that held other text
    decimal_mark: DecimalMark = "."  # of numbers that come as text
    unit: str = ""
    day_first: bool | None = False  # None where the fit's dates did not show it
    vocabulary: Vocabulary | None = None  # of a text that is not embedded
    width: int = 0  # of a vector or an embedding
    offset: float = 0.0  # the features are (value - offset) × weight
    weight: float = 1.0
    # A date's hour of the day and day of the week, each from its middle, are features too where
    # these further factors are not 0.
    hour_weight: float = 0.0
    weekday_weight: float = 0.0
    spellings: tuple[str, ...] = ()  # the fit's other ones of the categories, which ONNX must list

    def to_fields(self) -> dict[str, Any]:
        """Return what a model file holds. The defaults would be most of a wide table's file."""
        pairs = ((each, getattr(self, each.name)) for each in fields(self))
        return {each.name: value for each, value in pairs if value != each.default}

    @property
    def is_used(self) -> bool:
        """Whether the column yields features."""
        return self.kind not in ("identifier", "empty", UNINFORMATIVE)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a cell is one value."""
        return self.kind in ("number", "date", "category")

    @property
    def has_terms(self) -> bool:
        """Whether its features are words or other parts, of which the labels decide the use."""
        return self.kind == "parts" or self.vocabulary is not None

    @cached_property
    def cycles(self) -> dict[str, float]:
        """The factors of a date's further features, by their names."""
        weights = {"hour": self.hour_weight, "weekday": self.weekday_weight}
        return {name: weight for name, weight in weights.items() if weight}

    @property
    def is_block(self) -> bool:
        """Whether its features have a meaning only together, as an embedding's do."""
        return self.kind in ("text", "vector", "image")

    @property
    def levels(self) -> Levels | None:
        """Of image files: how those of more than 8 bits are scaled, if the fit saw any."""
        return (self.offset, self.weight) if self.unit == DEEP_PIXELS else None

    def code_of(self, text: str) -> int:
        """Return the index of the category so named, or else of the one of that value, or -1."""
        code = self._codes.get(fold_case(text))
        return self._codes.get(value_of(text), -1) if code is None else code

    @cached_property
    def _codes(self) -> dict[float | str, int]:
        counts = Counter(values := list(map(value_of, self.categories)))
        by_value = {value: code for code, value in enumerate(values) if counts[value] == 1}
        return by_value | {fold_case(name): code for code, name in enumerate(self.categories)}

    @property
    def n_features(self) -> int:
        """The number of its features."""
        if self.kind in ("number", "date"):
            return 1 + len(self.cycles)
        return len(self.vocabulary.words) if self.vocabulary else self.width or len(self.categories)

    @property
    def feature_names(self) -> list[str]:
        """The names of its features."""
        if self.kind in ("number", "date"):
            return [self.name, *(f"{self.name}: {cycle}" for cycle in self.cycles)]
        if self.vocabulary:
            return [f"{self.name}: {word}" for word in self.vocabulary.words]
        parts = [f"{self.name}[{i}]" for i in range(self.width)]
        return parts or [f"{self.name}={category}" for category in self.categories]


@dataclass(frozen=True)
class ColumnHints:
    """What the user or the file's format has settled, so that it is not inferred."""

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    decimal_mark: DecimalMark | None = None
    day_first: bool | None = None
    refuse_ambiguous_marks: bool = False  # such as 1.234, which may be over a thousand
    is_file: bool = False  # in which integers may be identifiers, whatever their type
    names: tuple[str, ...] = ()  # of the columns of a matrix
