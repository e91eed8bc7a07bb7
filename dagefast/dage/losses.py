"""The terms of equation 8. Each is a mean over the whole batch."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F


class LossTerms(NamedTuple):
    """The unweighted terms of one batch. Their names are the public keys of `DAGE.history_`."""

    supervised: Tensor
    embedding: Tensor
    consistency: Tensor
    pseudo_label: Tensor  # our addition


def supervised_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of the labeled rows, summed and divided by the batch size.

    Parameters
    ----------
    logits : Tensor of shape (b, c)
        The student's outputs, before the softmax.
    labels : int64 Tensor of shape (b,)
        Each row's class. A row with the label -1 adds nothing.

    Returns
    -------
    Tensor
        The loss, a scalar.
    """
    return F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum") / len(labels)


def embedding_loss(embeddings: Tensor, table: Tensor, contexts: Tensor, signs: Tensor) -> Tensor:
    """Return the graph embedding loss of equation 4, the mean of ``-log sigmoid(gamma w . g(x))``.

    This is Planetoid's loss (Yang, Cohen and Salakhutdinov, 2016), with anchors as the contexts.
    Both `embeddings` and `table` get a gradient.

    Parameters
    ----------
    embeddings : Tensor of shape (b, d)
        The student's embedding g(x) of each row.
    table : Tensor of shape (m, d)
        The student's context vector w of each anchor.
    contexts : int64 Tensor of shape (b,)
        Each row's anchor, from `sample_contexts`.
    signs : Tensor of shape (b,)
        Each row's gamma, from `sample_contexts`. A row with the sign 0 adds nothing.

    Returns
    -------
    Tensor
        The loss, a scalar.
    """
    scores = (embeddings * table.index_select(0, contexts)).sum(1)
    return (F.softplus(scores * -signs) * signs.abs()).mean()


def softmax_embedding_loss(scores: Tensor, contexts: Tensor, signs: Tensor) -> Tensor:
    """Return the cross-entropy over all anchors' scores, (b, m), of each positive context."""
    return (F.cross_entropy(scores, contexts, reduction="none") * (signs > 0)).mean()


def consistency_loss(student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return the consistency loss of Mean Teacher: the mean squared difference of probabilities.

    It is equation 2 on the classifier's output (Tarvainen and Valpola, 2017), where equation 5
    takes the features f. Only the student gets a gradient.

    Parameters
    ----------
    student_logits : Tensor of shape (b, c)
        The student's outputs, before the softmax.
    teacher_logits : Tensor of shape (b, c)
        The teacher's outputs for the same rows, under a perturbation of its own.

    Returns
    -------
    Tensor
        The loss, a scalar.
    """
    return F.mse_loss(student_logits.softmax(1), teacher_logits.detach().softmax(1))


def pseudo_label_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy against soft targets, (b, c), whose row sums are the weights."""
    return -(targets * logits.log_softmax(1)).sum() / len(targets)
