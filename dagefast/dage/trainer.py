"""One step of DAGE: the student descends on equation 8, and the teacher follows it."""

from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dagefast.dage.anchors import AnchorBank
from dagefast.dage.architectures import Outputs, TextNetwork, build_network, infer
from dagefast.dage.augment import Augmentation, augmentation_strength, mix
from dagefast.dage.batches import BatchSampler, TrainData
from dagefast.dage.losses import (
    LossTerms,
    consistency_loss,
    embedding_loss,
    pseudo_label_loss,
    softmax_embedding_loss,
    supervised_loss,
)
from dagefast.dage.optimization import (
    Position,
    Schedule,
    TeacherUpdate,
    make_optimizer,
    recalibrate_batch_norm,
)
from dagefast.dage.pseudo_labels import PseudoLabeler
from dagefast.dage.recipes import Recipe
from dagefast.dage.runtime import CUDAGraphRunner, Processes

# BatchNorm's statistics are measured anew, on unperturbed rows, before a network labels all rows.
_BATCH_NORM_BATCH_SIZE = 128
_BATCH_NORM_BATCHES_PER_ROUND = 4
_BATCH_NORM_BATCHES_AT_END = 16


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What a run is given beside its data and its recipe."""

    backbone: nn.Module | None = None  # the user's own, in place of the recipe's network
    bfloat16: bool = False
    processes: Processes = field(default_factory=Processes)


class Trainer:
    """A student, its teacher, and all the state that steps change.

    It draws from torch's global generator. Two rules hold for it and for its parts:

    - A CUDA graph must be able to replay `_optimize` and `_refresh_anchors`. So the tensors that
      they use are updated in place, and no shape or branch in them depends on a tensor's values.
    - No part refers back to the trainer, whose GPU memory would wait for the cycle collector.
    """

    def __init__(self, data: TrainData, recipe: Recipe, seed: int, options: TrainOptions) -> None:
        inputs = data.inputs
        device = inputs.device
        processes = options.processes
        self.data = data
        self.recipe = recipe
        self.seed = seed
        self.options = options
        self.step = 0
        self.position = Position()
        self.codes = data.codes.clone()  # the labels in use; see `use_labels`
        self.loss_sums = torch.zeros(len(LossTerms._fields), device=device)  # the reader zeroes it

        sample = inputs.batch(torch.arange(2, device=device))
        self.student = build_network(recipe, options.backbone, inputs.shape, sample, data.n_classes)
        self.teacher = deepcopy(self.student).requires_grad_(False)
        self._optimizer = make_optimizer(recipe.optimizer, self.student)
        self._update_teacher = TeacherUpdate(self.student, self.teacher, recipe.weight_decay)
        self._gradients_of = processes.gradient_function(self.student, device)
        buffers = chain(self.student.buffers(), self.teacher.buffers())
        self._batch_statistics = [buffer for buffer in buffers if buffer.is_floating_point()]

        self.anchors = AnchorBank(data, recipe, self.teacher)
        self.sampler = BatchSampler(self.codes, recipe.batch_size, recipe.labels_in_batch)
        self.schedule = Schedule(recipe, device)
        self.pseudo_labeler = PseudoLabeler(data, recipe) if recipe.pseudo_labeling else None
        self.batch_ids = processes.shard(self.sampler.batch)  # a view: this process's rows
        # The seed and the step, from which the kernels draw their random numbers.
        self._key = torch.tensor([seed + processes.rank, 0], device=device)
        self._n_labeled = max(1, int((data.codes >= 0).sum()))
        self._augmentation = recipe.student_augmentation  # of the current step
        self._zero = torch.zeros((), device=device)
        self._teacher_sees_batch = bool(
            recipe.consistency_weight or (recipe.embedding_weight and recipe.teacher_pass)
        )
        # Where training and evaluation mode agree, one pass serves the batch and the anchors.
        self._anchors_join_batch = (
            recipe.refresh == 1
            and self._teacher_sees_batch
            and processes.size == 1
            and isinstance(self.teacher, TextNetwork)
            and recipe.teacher_augmentation == Augmentation()
        )
        # A user's backbone may wait for the device, which a CUDA graph cannot.
        needs_host = inputs.stays_on_host or processes.size > 1 or options.backbone is not None
        self._runner = CUDAGraphRunner(device, enabled=not needs_host)

    def train_step(self) -> None:
        """Renew the pseudo-labels and the anchors if they are due, and learn from one batch."""
        recipe, position, labeler = self.recipe, self.position, self.pseudo_labeler
        if labeler and labeler.is_due(self.step, position):
            self.update_pseudo_labels()
        anchors_are_due = recipe.embedding_weight > 0 and self.step % recipe.refresh == 0
        if anchors_are_due and not self._anchors_join_batch:
            self._runner.run("anchors", self._refresh_anchors)
        has_no_targets = bool(labeler and labeler.waits_for_first_round(self.step, position))
        self.sampler.draw(only_labeled=has_no_targets)
        self.schedule.set_step(self.step, position.now)
        has_graph = self.data.graph is not None
        pretraining = has_graph and position.now < recipe.pretrain * recipe.n_steps
        name = "pretrain" if pretraining else "train"
        if recipe.ramps_augmentation:
            strength = augmentation_strength(self.step, self._n_labeled)
            self._augmentation = recipe.student_augmentation.weakened(strength)
            name += f" at strength {strength}"
        self._runner.run(name, partial(self._optimize, pretraining=pretraining))
        self.step += 1
        position.advance()

    def _optimize(self, *, pretraining: bool) -> None:
        """Take a gradient step, decay the weights (equation 9), and average them (equation 3)."""
        gradients = self._gradients_of(partial(self._loss, pretraining=pretraining))
        with torch.no_grad():
            self._optimizer.step(gradients, self.schedule.learning_rate)
            self.options.processes.average_(self._batch_statistics)
            self._update_teacher(self.schedule.alpha)
            self._key[1:] += 1

    def _loss(self, *, pretraining: bool) -> Tensor:
        """Return equation 8, with our pseudo-label term. The unsupervised terms are ramped up."""
        terms = self._loss_terms(pretraining=pretraining)
        loss = terms.supervised
        for weight, term in (
            (self.recipe.embedding_weight, terms.embedding),
            (self.recipe.consistency_weight, terms.consistency),
            (self.recipe.pseudo_label_weight, terms.pseudo_label),
        ):
            if weight:
                loss = torch.addcmul(loss, term, self.schedule.loss_ramp, value=weight)
        with torch.no_grad():
            self.loss_sums += torch.stack(terms)
        return loss

    def _loss_terms(self, *, pretraining: bool) -> LossTerms:
        """Return the terms for the current batch. One that has no weight is left at zero."""
        recipe = self.recipe
        ids = self.batch_ids
        labels = self.codes.index_select(0, ids)
        with self._autocast():
            batch = self.data.inputs.batch(ids, self._augmentation, self._key)
            if mixes := self._augmentation.mixup > 0:
                assert isinstance(batch, Tensor)
                shares = self._augmentation.draw_mixup_shares(batch)
                batch = mix(batch, shares)
            student = self.student(batch)
            teacher = self._teacher_outputs() if self._teacher_sees_batch else student.detached()
        logits = student.logits.float()
        # A cross-entropy is summed over the heads. One call serves all, as if each were more rows.
        n_heads = 1 + len(student.branch_logits)
        head_logits = torch.cat([logits, *student.branch_logits]) if n_heads > 1 else logits

        if mixes:
            classes = torch.arange(self.data.n_classes, device=ids.device)
            supervised = pseudo_label_loss(logits, mix(labels[:, None].eq(classes).float(), shares))
        else:
            supervised = n_heads * supervised_loss(head_logits, torch.cat([labels] * n_heads))
        embedding = consistency = pseudo_label = self._zero
        if recipe.embedding_weight:
            embeddings = student.embeddings.float()
            embedding = self._embedding_loss(embeddings, teacher, labels, pretraining=pretraining)
        if recipe.consistency_weight:
            consistency = self._consistency_loss(student, teacher)
        if self.pseudo_labeler:
            targets = self.pseudo_labeler.targets.index_select(0, ids)
            targets = mix(targets, shares) if mixes else targets
            pseudo_label = n_heads * pseudo_label_loss(head_logits, torch.cat([targets] * n_heads))
        return LossTerms(supervised, embedding, consistency, pseudo_label)

    def _consistency_loss(self, student: Outputs, teacher: Outputs) -> Tensor:
        """Return equation 5. The baselines in bench/ have other targets than the teacher's."""
        if self.recipe.consistency_on == "features":
            return F.mse_loss(student.features.float(), teacher.features.float())
        return consistency_loss(student.logits.float(), teacher.logits.float())

    def _embedding_loss(
        self, embeddings: Tensor, teacher: Outputs, labels: Tensor, *, pretraining: bool
    ) -> Tensor:
        """Draw a context for each row of the batch, and return the student's loss on them."""
        recipe, anchors = self.recipe, self.anchors
        if pretraining:
            graph, r2 = anchors.given_graph(self.batch_ids), recipe.pretrain_r2 or recipe.r2
        else:
            graph, r2 = anchors.latent_graph(teacher), recipe.r2
        contexts, signs = anchors.sample_contexts(graph, labels, teacher, self._key, r2)
        if recipe.context_loss == "softmax":
            return softmax_embedding_loss(self.student.anchor_scores(embeddings), contexts, signs)
        return embedding_loss(embeddings, self.student.contexts, contexts, signs)

    @torch.no_grad()
    def _teacher_outputs(self) -> Outputs:
        """Run the teacher in training mode: dropout acts, and its batch statistics stay current."""
        inputs = self.data.inputs
        ids = self.batch_ids
        if not self._anchors_join_batch:
            teacher_key = ~self._key  # so that its dropout is not the student's
            return self.teacher(inputs.batch(ids, self.recipe.teacher_augmentation, teacher_key))
        outputs = self.teacher(inputs.batch(torch.cat([ids, self.anchors.ids])))
        size = len(ids)
        self.anchors.update(outputs.features[size:], outputs.logits[size:], self.codes)
        return outputs.rows(slice(size))

    def _refresh_anchors(self) -> None:
        with self._autocast():
            self.anchors.refresh(self.teacher, self.codes, self.options.processes)

    def update_pseudo_labels(self) -> None:
        """Run a round of label propagation over a new pool of rows, if the recipe has any."""
        labeler = self.pseudo_labeler
        if labeler is None:
            return
        if self.data.graph is None:  # a given graph needs all of its rows
            self.sampler.subsample_pool(labeler.settings.pool_size)
        pool = self.sampler.pool
        self._recalibrate_batch_norm(self.teacher, _BATCH_NORM_BATCHES_PER_ROUND)
        with self._autocast():
            teacher = infer(self.teacher, self.data.inputs, pool)
            if labeler.settings.averages_flips and self.recipe.student_augmentation.flip:
                mirrored = infer(self.teacher, self.data.inputs, pool, mirrored=True)
                teacher = teacher._replace(logits=(teacher.logits + mirrored.logits) / 2)
        feature_weights = labeler.update(pool, teacher, self.codes[pool], self.position.now)
        if feature_weights is not None:
            self.anchors.weight_features(feature_weights)

    def use_labels(self, codes: Tensor) -> None:
        """Learn from these labels from now on, so that some can be held out for a while."""
        self.codes.copy_(codes)
        self.sampler.use_labels(codes)

    def finish(self) -> None:
        """Make both networks ready to predict."""
        for network in (self.teacher, self.student):
            self._recalibrate_batch_norm(network, _BATCH_NORM_BATCHES_AT_END)
            network.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that later steps depend on, under their names in a checkpoint."""
        labeler = self.pseudo_labeler
        return {
            **self.student.state_dict(prefix="student."),
            **self.teacher.state_dict(prefix="teacher."),
            **{f"optimizer.{i}": tensor for i, tensor in enumerate(self._optimizer.state)},
            "anchors.features": self.anchors.features,
            "anchors.labels": self.anchors.labels,
            "anchors.feature_factors": self.anchors.feature_factors,
            **({"pseudo_labeler.targets": labeler.targets} if labeler else {}),
            "sampler.pool": self.sampler.pool,
            "sampler.queue": self.sampler.queue,
        }

    def restore(self, state: dict[str, Tensor], step: int, position: Position) -> None:
        """Go on from a `state` that was taken after so many steps."""
        device = self.data.inputs.device
        self.sampler.pool = state["sampler.pool"].to(device)  # these two vary in length
        self.sampler.queue = state["sampler.queue"].to(device)
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.step = step
        self.position = position
        self._key[1] = step

    def _recalibrate_batch_norm(self, network: nn.Module, n_batches: int) -> None:
        inputs = self.data.inputs
        generator = torch.Generator().manual_seed(self.step)
        draws = torch.randint(len(inputs), (n_batches, _BATCH_NORM_BATCH_SIZE), generator=generator)
        recalibrate_batch_norm(network, (inputs.batch(ids.to(inputs.device)) for ids in draws))
        self.options.processes.average_(self._batch_statistics)

    def _autocast(self) -> AbstractContextManager[object]:
        if not self.options.bfloat16:
            return nullcontext()
        return torch.autocast(self.data.inputs.device.type, torch.bfloat16, cache_enabled=False)
