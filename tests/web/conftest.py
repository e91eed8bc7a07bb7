import numpy as np
import pandas as pd
import pytest

from tests.samples import clusters


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """Write rows.csv, which has no label, into an empty working folder. Return the true classes."""
    monkeypatch.chdir(tmp_path)
    x, codes = clusters([0, 1, 2], size=100, spread=0.25)
    order = np.random.default_rng(0).permutation(300)
    table = pd.DataFrame(x[order], columns=list("abc")).assign(key=[f"k{i}" for i in range(300)])
    table.to_csv("rows.csv", index=False)
    return np.array(["low", "mid", "top"])[codes[order]].tolist()
