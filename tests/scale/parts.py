"""A table that a small recipe takes for a large one: sorted by its classes, and in uneven parts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dagefast import AutoLabeler
from dagefast.graph import neighbours

N = 9000
ENDS = [0, 1000, 1000, 4500, 4503, N]  # one part is empty


def shrink_the_recipe(monkeypatch):
    """The driver then holds 2,400 rows, and the graph 5,000."""
    recipe = replace(AutoLabeler._RECIPE, sample_rows=500, graph_rows=5000)
    monkeypatch.setattr(AutoLabeler, "_RECIPE", recipe)
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 3000)


def table(n=N):
    """Return the table, whose "kind" has 200 labels, and the true classes."""
    rng = np.random.default_rng(0)
    codes = np.arange(n) * 10 // n
    x = np.float32(rng.normal(size=(10, 24))[codes] + 1.2 * rng.normal(size=(n, 24)))
    frame, truth = pd.DataFrame(x).add_prefix("x"), np.array(list("abcdefghij"))[codes]
    frame["site"] = rng.choice(["north", "south"], n)
    return frame.assign(kind=np.where(rng.permutation(n) < 200, truth, "")), truth


def write_parts(frame, folder, suffix="parquet"):
    folder.mkdir(exist_ok=True)
    for number, (start, end) in enumerate(zip(ENDS, [*ENDS[1:-1], len(frame)], strict=False)):
        part, path = frame[start:end], folder / f"rows-{4 * number}.{suffix}"  # 4 is before 12
        part.to_csv(path, index=False) if suffix == "csv" else part.to_parquet(path, index=False)
