"""The Π model and temporal ensembling (Laine and Aila, ICLR 2017), on DAGE's trainer.

Each replaces the target of the consistency loss, which Mean Teacher takes from the teacher. The
moving average of the weights gives no target here, and only makes the final predictions.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast import DAGE
from dagefast.dage.architectures import Outputs
from dagefast.dage.trainer import Trainer

_ENSEMBLE_MOMENTUM = 0.6  # their alpha


class _PiTrainer(Trainer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._teacher_sees_batch = False

    def _consistency_loss(self, student: Outputs, teacher: Outputs) -> Tensor:
        """Pass the batch through the student again, perturbed anew. Both passes get a gradient."""
        batch = self.data.inputs.batch(self.batch_ids, self._augmentation, ~self._key)
        with self._autocast():
            again = self.student(batch).logits
        return F.mse_loss(student.logits.float().softmax(1), again.float().softmax(1))


class _TemporalEnsemblingTrainer(Trainer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._teacher_sees_batch = False
        # Their Z. Each row sums to 1 - alpha^visits, which is the correction of its start at zero.
        self.ensemble = self.loss_sums.new_zeros(len(self.codes), self.data.n_classes)

    def _consistency_loss(self, student: Outputs, teacher: Outputs) -> Tensor:
        """Compare with the row's earlier predictions, and add this one to them."""
        proba, earlier = student.logits.float().softmax(1), self.ensemble[self.batch_ids]
        totals = earlier.sum(1, keepdim=True)
        targets = torch.where(totals > 0, earlier / totals, proba.detach())
        self.ensemble[self.batch_ids] = proba.detach().lerp(earlier, _ENSEMBLE_MOMENTUM)
        return F.mse_loss(proba, targets)


class PiModel(DAGE):
    """The student should agree with itself under two perturbations."""

    _TRAINER = _PiTrainer


class TemporalEnsembling(DAGE):
    """The student should agree with a moving average of its own predictions for each row."""

    _TRAINER = _TemporalEnsemblingTrainer
