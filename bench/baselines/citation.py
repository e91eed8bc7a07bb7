"""The baselines of Table 8 of the DAGE paper, all of them inductive.

Each takes the training rows (CSR), their labels with -1 for none, their graph and a seed, and
returns a function that labels new rows from their words alone. Settings that a paper leaves to
tuning were chosen on training rows that were held out, and are the same for every data set.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from scipy.linalg import solve
from scipy.sparse.csgraph import laplacian
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional as F

Predict = Callable[[sp.csr_array], np.ndarray]

_ROW_LENGTH = 5.0  # of the networks' inputs, so that one learning rate serves every data set
_BATCH_SIZE = 200  # pairs of nodes
_EMBEDDING_SIZE = 50

_MR_INTRINSIC = 0.03  # the weight of the graph's penalty, relative to that of the norm
_MR_RIDGE = 1.0

_SSEMB_STEPS = 600
_SSEMB_RATE = 0.1
_SSEMB_WEIGHT = 1.0
_SSEMB_MARGIN = 1.0

# Planetoid's q and d are its paper's.
_WALK_LENGTH = 10
_WINDOW = 3
_PLANETOID_LABEL_FRACTION = 0.1
_PLANETOID_PRETRAINING = 1500
_PLANETOID_STEPS = 500
_PLANETOID_RATE = 0.1
_PLANETOID_CONTEXT_RATE = 0.001


def feat(x: sp.csr_array, y: np.ndarray, graph: sp.csr_array, seed: int) -> Predict:
    """A linear softmax model on the labeled rows."""
    return LogisticRegression(max_iter=1000).fit(x[y >= 0], y[y >= 0]).predict


def manifold_regularization(
    x: sp.csr_array, y: np.ndarray, graph: sp.csr_array, seed: int
) -> Predict:
    """Laplacian regularised least squares (Belkin, Niyogi and Sindhwani, JMLR 2006), linear.

    The penalty on the weights is w^T (I + gamma X^T L X) w. With M for that matrix, this is kernel
    ridge regression under the kernel x M^-1 x'.
    """
    x = normalize(x)
    penalty = np.eye(x.shape[1]) + _MR_INTRINSIC * (x.T @ laplacian(graph) @ x).toarray()
    labeled = x[y >= 0]
    mapped = solve(penalty, labeled.toarray().T, assume_a="pos")  # (d, labels)
    targets = np.eye(y.max() + 1)[y[y >= 0]]
    ridge = KernelRidge(alpha=_MR_RIDGE, kernel="precomputed")
    ridge.fit(labeled @ mapped, targets - targets.mean(axis=0))
    return lambda new: ridge.predict(normalize(new) @ mapped).argmax(axis=1)


def semi_supervised_embedding(
    x: sp.csr_array, y: np.ndarray, graph: sp.csr_array, seed: int
) -> Predict:
    """Semi-supervised embedding (Weston, Ratle and Collobert, ICML 2008), of a hidden layer.

    Each step descends on the hinge loss of the labels, on the squared distances of linked rows, and
    on the amount by which random pairs are nearer than a margin.
    """
    rng = _seed(seed)
    x, labeled, classes = _scaled(x), np.flatnonzero(y >= 0), torch.from_numpy(y[y >= 0])
    hidden = SparseLinear(x.shape[1], _EMBEDDING_SIZE)
    output = nn.Linear(_EMBEDDING_SIZE, int(y.max()) + 1)
    optimizer = torch.optim.SGD([*hidden.parameters(), *output.parameters()], _SSEMB_RATE)
    edges = np.stack(graph.nonzero())
    for _ in range(_SSEMB_STEPS):
        heads, tails = edges[:, rng.integers(edges.shape[1], size=_BATCH_SIZE)]
        others = rng.integers(len(y), size=_BATCH_SIZE)
        embedded = hidden(x[np.r_[heads, tails, others, labeled]]).tanh()
        head, tail, other, known = embedded.split([_BATCH_SIZE] * 3 + [len(labeled)])
        near = (head - tail).square().sum(1)
        far = (_SSEMB_MARGIN - F.pairwise_distance(head, other)).relu().square()
        loss = F.multi_margin_loss(output(known), classes) + _SSEMB_WEIGHT * (near + far).mean()
        _descend(optimizer, loss)
    return lambda new: output(hidden(_scaled(new)).tanh()).argmax(1).numpy()


def planetoid(x: sp.csr_array, y: np.ndarray, graph: sp.csr_array, seed: int) -> Predict:
    """Planetoid-I (Yang, Cohen and Salakhutdinov, ICML 2016).

    An embedding of the words learns to predict each node's context, by a softmax over all nodes,
    first alone and then in turns with the labels. A branch on the words and one on the embedding
    each end in a softmax with a loss of its own, and the classifier takes both.
    """
    rng = _seed(seed)
    x, c = _scaled(x), int(y.max()) + 1
    labeled, classes = x[y >= 0], torch.from_numpy(y[y >= 0])
    on_words, embedding = SparseLinear(x.shape[1], c), SparseLinear(x.shape[1], _EMBEDDING_SIZE)
    on_embedding, output = nn.Linear(_EMBEDDING_SIZE, c), nn.Linear(2 * c, c)
    node_scores = nn.Linear(_EMBEDDING_SIZE, len(y))
    classifier = nn.ModuleList([on_words, embedding, on_embedding, output])
    for_labels = torch.optim.SGD(classifier.parameters(), _PLANETOID_RATE)
    for_contexts = torch.optim.SGD(
        [*embedding.parameters(), *node_scores.parameters()], _PLANETOID_CONTEXT_RATE
    )

    def logits(rows: sp.csr_array) -> list[Tensor]:
        """Return those of the classifier, and of both branches."""
        branches = [on_words(rows), on_embedding(embedding(rows).relu())]
        return [output(torch.cat([branch.softmax(1) for branch in branches], dim=1)), *branches]

    n_steps = _PLANETOID_PRETRAINING + _PLANETOID_STEPS
    pairs = sample_planetoid_contexts(graph, y, n_steps * _BATCH_SIZE, rng)
    for step, (nodes, contexts) in enumerate(np.split(pairs, n_steps, axis=1)):
        scores = node_scores(embedding(x[nodes]).relu())
        _descend(for_contexts, F.cross_entropy(scores, torch.from_numpy(contexts), reduction="sum"))
        if step >= _PLANETOID_PRETRAINING:
            losses = [F.cross_entropy(head, classes) for head in logits(labeled)]
            _descend(for_labels, torch.stack(losses).sum())
    return lambda new: logits(_scaled(new))[0].argmax(1).numpy()


def sample_planetoid_contexts(
    graph: sp.csr_array, y: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return nodes and their contexts, (2, count), by Algorithm 1 of Planetoid's paper.

    All are positive: the softmax takes the place of the negative ones.
    """
    # From the graph: two nodes less than a window apart on a random walk.
    degrees = np.diff(graph.indptr)
    walks = [rng.choice(np.flatnonzero(degrees), count)]
    for _ in range(_WALK_LENGTH - 1):
        walks.append(graph.indices[graph.indptr[walks[-1]] + rng.integers(degrees[walks[-1]])])
    apart = np.abs(np.subtract.outer(*[np.arange(_WALK_LENGTH)] * 2))
    places = rng.choice(np.argwhere((apart > 0) & (apart < _WINDOW)), count).T
    pairs = np.stack(walks)[places, np.arange(count)]

    # From the labels: two nodes of one class.
    labeled = np.flatnonzero(y >= 0)
    of_one_class = labeled[np.argwhere(np.equal.outer(y[labeled], y[labeled]))]
    is_from_labels = rng.random(count) < _PLANETOID_LABEL_FRACTION
    pairs[:, is_from_labels] = rng.choice(of_one_class, is_from_labels.sum()).T
    return pairs


class SparseLinear(nn.Module):
    """A linear layer on SciPy's CSR rows, with Glorot's starting weights."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_features, out_features)))
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, rows: sp.csr_array) -> Tensor:
        """Return ``rows @ weight + bias``."""
        words, starts, values = map(torch.from_numpy, (rows.indices, rows.indptr[:-1], rows.data))
        sums = F.embedding_bag(words, self.weight, starts, mode="sum", per_sample_weights=values)
        return sums + self.bias


def _scaled(x: sp.csr_array) -> sp.csr_array:
    return (_ROW_LENGTH * normalize(x)).astype(np.float32)


def _seed(seed: int) -> np.random.Generator:
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
