"""The peers on a given graph. No label is set aside to stop a network, so each takes 200 epochs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from torch.nn import functional as F

from bench.tasks import Draw

_COMPONENTS = 128
_STEPS, _RESTART = 10, 0.1  # of personalised PageRank, as in APPNP
_HIDDEN, _EPOCHS = 64, 200


def _features(drawn: Draw) -> np.ndarray | sp.csr_array:
    """Bring words to unit length, and standardise a few dense columns."""
    if drawn.x.shape[1] > _COMPONENTS:
        return sp.csr_array(normalize(drawn.x))
    return StandardScaler().fit_transform(sp.csr_array(drawn.x).toarray())


def _normalized(graph: sp.csr_array) -> sp.csr_array:
    loops = graph + sp.eye_array(graph.shape[0])
    scale = sp.diags_array(loops.sum(axis=1) ** -0.5)
    return sp.csr_array(scale @ loops @ scale)


def logistic(drawn: Draw, steps: int) -> np.ndarray:
    """Fit logistic regression to principal components, after steps of personalised PageRank."""
    x, p = _features(drawn), _normalized(drawn.graph)
    if is_wide := sp.issparse(x):
        x = TruncatedSVD(_COMPONENTS, random_state=0).fit_transform(x)
    smoothed = x
    for _ in range(steps):
        smoothed = (1 - _RESTART) * (p @ smoothed) + _RESTART * x
    x, is_labeled = normalize(smoothed) if is_wide else smoothed, drawn.y >= 0
    model = LogisticRegression(C=10, max_iter=1000)
    return model.fit(x[is_labeled], drawn.y[is_labeled]).predict(x)


class _SparseProduct(torch.autograd.Function):
    """SciPy's sparse product, which is many times as quick as torch's."""

    @staticmethod
    def forward(ctx: Any, rows: sp.csr_array, dense: torch.Tensor) -> torch.Tensor:
        ctx.rows = rows
        return torch.from_numpy(rows @ dense.detach().numpy())

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, torch.from_numpy(ctx.rows.T @ gradient.numpy())


def network(drawn: Draw, name: str) -> np.ndarray:
    """Train GCN or APPNP from torch_geometric, with the settings of their papers."""
    from torch_geometric.nn import APPNP, GCNConv

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # decayed weights would slow the processor
    rng = np.random.default_rng(0)
    x, c = sp.csr_array(_features(drawn), dtype=np.float32), int(drawn.truth.max()) + 1
    p, y = _normalized(drawn.graph).astype(np.float32), torch.from_numpy(drawn.y)
    first = torch.nn.Linear(x.shape[1], _HIDDEN)
    if name == "GCN":
        second = spread = GCNConv(_HIDDEN, c, normalize=False)
    else:
        second, spread = torch.nn.Linear(_HIDDEN, c), APPNP(_STEPS, _RESTART, normalize=False)
    spread.propagate = lambda p, x, **_: _SparseProduct.apply(p, x)

    def logits(training: bool) -> torch.Tensor:
        kept = 2 * x.data * rng.integers(2, size=x.nnz, dtype=bool) if training else x.data
        rows = sp.csr_array((kept, x.indices, x.indptr), x.shape)
        hidden = _SparseProduct.apply(rows, first.weight.T)
        hidden = (_SparseProduct.apply(p, hidden) if name == "GCN" else hidden) + first.bias
        hidden = F.dropout(hidden.relu(), 0.5, training)
        return second(hidden, p) if name == "GCN" else spread(second(hidden), p)

    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": second.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    for _ in range(_EPOCHS):
        optimizer.zero_grad()
        F.cross_entropy(logits(training=True), y, ignore_index=-1).backward()
        optimizer.step()
    return logits(training=False).argmax(1).numpy()


PEERS: dict[str, Callable[[Draw], np.ndarray]] = {
    "logistic": partial(logistic, steps=0),
    "PageRank, logistic": partial(logistic, steps=_STEPS),
    "GCN": partial(network, name="GCN"),
    "APPNP": partial(network, name="APPNP"),
}
