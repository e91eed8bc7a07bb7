"""Writes a checkpoint of an earlier default recipe for texts, and the result of resuming it.

The files here come from commit 8bc828d, and are never written again. In a checkout of that commit:

    python - FOLDER < make_text.py
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from dagefast import DAGE

# All values are equal, so that their digest after scaling is the same on every processor.
X = sp.csr_array(np.tile(np.eye(64), 4))
Y = np.where(np.arange(64) < 8, np.arange(64) % 2, -1)


def fit(checkpoint, **changes):
    """Start or resume the run."""
    model = DAGE(steps=12, batch_size=16, anchors=8, checkpoint=checkpoint, resume=True, **changes)
    return model.set_params(device="cpu", n_jobs=1, random_state=0).fit(X, Y)


def main(folder):
    fit(path := folder / "v1-text.safetensors", time_limit=1e-9)
    with tempfile.TemporaryDirectory() as scratch:
        proba = fit(shutil.copy(path, scratch)).predict_proba(X[:12])
    (folder / "v1-text.json").write_text(json.dumps(proba.tolist()) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
