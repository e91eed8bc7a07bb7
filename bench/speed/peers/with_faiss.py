from collections.abc import Callable
from typing import Any

import faiss
import numpy as np


def knn(x: np.ndarray, k: int) -> Callable[[], Any]:
    def run() -> tuple[np.ndarray, np.ndarray]:
        distances, indices = faiss.knn(x, x, k + 1)
        return indices[:, 1:], distances[:, 1:]

    return run
