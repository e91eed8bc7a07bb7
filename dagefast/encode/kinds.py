"""The kinds of columns. This module imports nothing heavy, so `dagefast --help` can list them."""

from typing import Literal

Kind = Literal[
    "number", "date", "category", "parts", "text", "vector", "image", "identifier", "empty", "idle"
]

# The kinds that are learned from, which a user can ask for, and what messages call such cells.
LEARNED_KINDS: dict[Kind, str] = {
    "number": "numbers",
    "category": "categories",
    "date": "dates",
    "parts": "parts of cells",
    "text": "free text",
    "vector": "vectors",
    "image": "images",
}
