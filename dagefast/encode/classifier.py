"""What dagefast's estimators share: scikit-learn's protocol for partly labeled rows."""

import math
import numbers
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state

from dagefast._process import is_forked
from dagefast.encode.labels import split_labels
from dagefast.ops import _gpu
from dagefast.ops._inputs import require_real
from dagefast.ops._threads import kernel_threads, using_threads


class SemiSupervisedClassifier(ClassifierMixin, BaseEstimator):
    classes_: np.ndarray
    time_limit: float | None
    unlabeled: Any
    n_jobs: int | None
    device: Any
    random_state: Any

    def predict_proba(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, taken as new and on its own."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the rows that have a label."""
        is_labeled, given = split_labels(y, self.unlabeled)
        predicted = self.predict(X)
        if len(predicted) != len(is_labeled):
            raise ValueError(f"X has {len(predicted)} rows, but y has {len(is_labeled)}")
        if not is_labeled.any():
            raise ValueError("no row has a label to score: split with dagefast.LabeledKFold")
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labeled]
        return float(np.average(predicted[is_labeled] == given, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    def _deadline(self) -> float:
        """On time.monotonic()."""
        if self.time_limit is None:
            return math.inf
        return time.monotonic() + require_real(self.time_limit, "time_limit", 0, math.inf, "(]")

    def _workers(self) -> int:
        """`n_jobs` as in scikit-learn, but None means torch's thread count."""
        if self.n_jobs is None:
            return kernel_threads()
        if not isinstance(self.n_jobs, numbers.Integral) or self.n_jobs == 0:
            raise ValueError(f"n_jobs must be None or an integer other than 0, not {self.n_jobs!r}")
        if is_forked():
            return 1
        return int(self.n_jobs) if self.n_jobs > 0 else max(1, _cores() + 1 + int(self.n_jobs))

    def _device(self) -> torch.device:
        if self.device == "auto":
            return _gpu.automatic_device()
        try:
            device = torch.device(self.device)
        except (RuntimeError, TypeError):
            device = None
        if device is None or device.type not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', not {self.device!r}")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(f"device is {self.device!r}, but torch finds no such GPU")
        if device.type == "cuda" and device.index is None:
            return torch.device("cuda", torch.cuda.current_device())
        return device

    @contextmanager
    def _computing(self, torch_threads: int = 1) -> Iterator[None]:
        """Shields the work from the caller's torch modes and thread count."""
        with (
            using_threads(self._workers(), torch_threads),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
            _gpu.explaining_lack_of_memory("pass device='cpu', or for DAGE a smaller batch_size"),
        ):
            yield


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
