"""Turns a user's X into a matrix or a stack of images, in the same way at fit and at predict.

`inputs.check_input` accepts X, and `encoder.Encoder` does the rest. Of a table, `inference` finds
each column's kind, `relevance` weighs the columns, and `frames` turns them into features.

The kinds stand here, where nothing heavy is imported, so that `dagefast --help` can list them.
"""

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
