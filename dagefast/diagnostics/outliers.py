"""Rows that lie apart from the fitted ones, judged each on its own.

A new row cannot borrow its novelty from the nodes around it if none is near. Two scores see that:
a local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), which holds where the density
varies, and the Mahalanobis distance, which sees a change in how the columns go together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dagefast.store.schema import stored

_RIDGE = 1e-4  # of the mean variance; sensors drift in directions in which they hardly varied
# A row is flagged beyond this quantile of the nodes' own scores, and a tenth further from the
# median.
_QUANTILE, _MARGIN = 0.993, 1.1
# A few odd nodes can put that far out. So a row is doubted from these multiples of the ninth
# decile's distance from the median on: it gets a score that costs a tenth of its confidence.
_DECILE_MULTIPLES = (2.5, 2.0)
_DOUBTED = 0.9
_MIN_GAPS = (0.7, 0.5)  # from the median, in the logarithms of squared distances
_MAX_ROWS = 10_000  # for the quantiles


@stored("Outliers")
@dataclass(frozen=True)
class OutlierDetector:
    """Its score is about -1 for a typical node, and above 1 for under one node in a hundred."""

    mean: Tensor  # (d,)
    whitening: Tensor  # (d, d)
    levels: Tensor  # (3, 2) of the two logarithms: the median, doubted, and flagged

    @classmethod
    def fit(cls, x: Tensor, radii: Tensor, neighbours: Tensor) -> "tuple[OutlierDetector, Tensor]":
        """Take the nodes' features, radii and nearest nodes, and return their scores too."""
        n, mean = len(x), x.mean(0)
        centred = (x - mean).double()
        variances, directions = torch.linalg.eigh(centred.T @ centred / n)
        whitening = directions / (variances.clamp(min=0) + _RIDGE * variances.mean() + 1e-20).sqrt()
        squares = (centred @ whitening).square_().sum(1)
        # As if the node had been left out of the covariance, since a new row is.
        left_out = squares / (1 - (squares + 1) / n).clamp(min=1e-3)
        logs = _logs(radii, radii[neighbours], left_out.float())
        quantiles = logs.new_tensor([0.5, 0.9, _QUANTILE])
        medians, deciles, highs = logs[:: 1 + n // _MAX_ROWS].quantile(quantiles, dim=0)
        min_gaps = logs.new_tensor(_MIN_GAPS)
        flagged = (_MARGIN * (highs - medians)).maximum(min_gaps)
        doubted = (logs.new_tensor(_DECILE_MULTIPLES) * (deciles - medians)).maximum(min_gaps)
        gaps = torch.stack([0 * flagged, doubted.minimum(0.95 * flagged), flagged])
        detector = cls(mean, whitening.contiguous(), medians + gaps)
        return detector, detector._scaled(logs)

    def score(self, x: Tensor, radii: Tensor, neighbours_radii: Tensor) -> Tensor:
        """Score new rows by their features and radii, and their nearest nodes' radii (rows, k)."""
        squares = ((x - self.mean) @ self.whitening.to(x)).square_().sum(1)
        return self._scaled(_logs(radii.to(x), neighbours_radii, squares))

    def _scaled(self, logs: Tensor) -> Tensor:
        median, doubted, flagged = self.levels
        outside = (logs - doubted).clamp(max=0) + (logs - flagged).clamp(min=0)
        between = ((logs - doubted) / (flagged - doubted)).clamp(0, 1)
        return (_DOUBTED + (1 - _DOUBTED) * between + 2 * outside / (doubted - median)).amax(1)


def _logs(radii: Tensor, neighbours_radii: Tensor, squares: Tensor) -> Tensor:
    usual = neighbours_radii.sum(1) / max(neighbours_radii.shape[1], 1)
    ratios = radii / usual.clamp(min=1e-6)
    return torch.stack([ratios, squares], 1).clamp(1e-6, 1e30).log()
