"""The terms of equation 8. Each is a mean over the whole batch."""

from torch import Tensor
from torch.nn import functional as F


def supervised_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, to which a row with the label -1 adds nothing.

    logits: (b, c); labels: int64, (b,).
    """
    return F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum") / len(labels)


def embedding_loss(embeddings: Tensor, table: Tensor, contexts: Tensor, signs: Tensor) -> Tensor:
    """Equation 4: ``-log sigmoid(gamma w_ct . g(x))``, to which a row with the sign 0 adds nothing.

    embeddings: g(x), (b, d); table: w, (anchors, d); contexts, signs: from `sample_contexts`.
    Both `embeddings` and `table` get a gradient.
    """
    scores = (embeddings * table.index_select(0, contexts)).sum(1)
    return (F.softplus(scores * -signs) * signs.abs()).mean()


def consistency_loss(student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Equation 5: the mean squared difference of the softmax outputs, (b, c) each.

    Only the student gets a gradient.
    """
    return F.mse_loss(student_logits.softmax(1), teacher_logits.detach().softmax(1))


def pseudo_label_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy against soft targets, (b, c), whose row sums are the rows' weights."""
    return -(targets * logits.log_softmax(1)).sum() / len(targets)
