"""A small table with numbers, categories and missing values, and its partly hidden classes."""

import numpy as np
import pandas as pd


def customers(n, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 3, n)
    plans = np.array([" Basic", "plus", "Größe ½"])
    table = pd.DataFrame(
        {
            "age": 30 + 9 * truth + 4 * rng.normal(size=n),
            "plan": plans[np.where(rng.random(n) < 0.8, truth, rng.integers(0, 3, n))],
            "income": np.exp(10 + 0.5 * (truth == 1) + 0.3 * rng.normal(size=n)),
            "latitude": 37.77 + 0.02 * (rng.normal(size=n) + truth),
            "site": rng.choice(["north", "south", "7"], n),
        }
    )
    table.loc[rng.random(n) < 0.05, "income"] = np.nan
    return table, np.array(["low", "middle", "high"])[truth]


def partly(truth, count=60):
    return np.where(np.arange(len(truth)) < count, truth.astype(object), None)
