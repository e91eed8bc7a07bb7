"""DAGE as a scikit-learn classifier."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from dagefast.base import FitDescription, SemiSupervisedClassifier, TrainingDescription
from dagefast.core.labels import UNLABELED, Labels, encode_priors
from dagefast.core.priors import likely_class_sizes
from dagefast.dage.architectures import LINEAR_NETWORKS, Outputs, infer, rebuild_network
from dagefast.dage.batches import (
    FeaturePreprocessor,
    ImagePreprocessor,
    Inputs,
    Preprocessor,
    TrainData,
    centred_unit_rows,
)
from dagefast.dage.checkpoint import Checkpoint, RunLog, SavedRun, read_checkpoint
from dagefast.dage.loop import ProgressCallback, logging_to_tensorboard, train
from dagefast.dage.recipes import InputKind, Recipe, choose_recipe, given_settings
from dagefast.dage.runtime import (
    Processes,
    has_fast_bfloat16,
    join_ranks,
    local_device,
    seeded,
)
from dagefast.dage.trainer import Trainer, TrainOptions
from dagefast.diagnostics.calibration import Prediction
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import ImageScaling
from dagefast.encode.standardize import Standardizer
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.graph.adjacency import check_graph, normalized
from dagefast.graph.propagation import smooth
from dagefast.matrix import Matrix
from dagefast.ops.devices import without_tf32
from dagefast.store.schema import stored
from dagefast.utils.validation import require_choice


@stored
class DAGE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SemiSupervisedClassifier):
    """A student and a teacher network, trained with an anchor graph in their latent space.

    This is Dynamic Anchor Graph Embedding (Tu, Wang, Yang and Kasabov, 2022), which adds a graph
    embedding loss to Mean Teacher (Tarvainen and Valpola, 2017). The numbers of equations and
    tables are the first paper's. A setting that is None takes the recipe's value, which
    `dagefast.dage.recipes` holds.

    Parameters
    ----------
    recipe : {"default", "paper", "authors"}, default "default"
        Our best settings for the kind of input; the paper's Table 2 (images) or 3 (other rows); or
        the settings of its authors' scripts, which differ from their paper.
    network : str, optional
        For images: our default "pooled_cnn", "small_cnn" of torch's own layers, or the paper's
        "cnn13". For any rows: "mlp", a perceptron of two layers; or a linear network, which is our
        "linear", the paper's "text", or the "anchor_scores" of its authors' script.
    backbone : torch.nn.Module, optional
        Your own feature extractor, in place of `network`. A copy of it is trained. It takes float32
        batches, (b, features) or (b, channels, height, width), and returns features or a map.
    scale : {"auto", "contrast", "image", "uniform", "none"}, optional
        How rows are scaled: by their kind; each image to one contrast, with a part of its mean
        colour kept; each image to mean 0 and variance 1; all columns by one factor, where they
        share a unit; or not at all.
    augment : bool, default True
        Whether batches get the recipe's random perturbations.
    flip : bool, default False
        Whether images are also mirrored at random. Pass True if that keeps their class.
    steps : int, optional
        The length of the run, in batches.
    epochs : int, optional
        The length of the run, in passes over the rows. Pass at most one of `steps` and `epochs`.
    batch_size : int, optional
        Rows in a batch. The recipe's fraction of labeled rows in it is kept.
    learning_rate : float, optional
        The optimizer's rate, at the top of its ramp.
    weight_decay : float in [0, 1], optional
        The fraction by which the weights shrink after each step: epsilon of equation 9.
    anchors : int, optional
        The number m of anchors, which are drawn from the rows.
    s : int, optional
        The number of nearest anchors that a row is linked to (equation 6), at most m / 2.
    o : int, optional
        The number of farthest anchors that a row's negative contexts come from, at most m / 2.
    beta : float, optional
        The bandwidth of the Gaussian kernel in equation 6.
    r1 : float in [0, 1], optional
        The probability that Algorithm 1 draws a positive context.
    r2 : float in [0, 1], optional
        The probability that it draws from the anchor graph, and not by pseudo-label.
    refresh : int, optional
        Steps between the teacher's passes over the anchors.
    pretrain : float in [0, 1], optional
        The fraction of the steps in which a given graph supplies the anchor graph (equation 7).
    hops : int, optional
        The longest random walk from a row to an anchor on that graph. Equation 7 has 1.
    embedding_weight : float, optional
        The weight of the graph embedding loss: lambda 1 of equation 8.
    consistency_weight : float, optional
        The weight of the consistency loss: lambda 2 of equation 8.
    consistency_on : {"features", "probabilities"}, optional
        What that loss compares between student and teacher: the branch f, as in equation 5, or
        the classes' probabilities, as in Mean Teacher.
    pseudo_label_weight : float, optional
        The weight of our added loss, on pseudo-labels from label propagation.
    learn_graph : bool, optional
        Whether PG-Learn learns bandwidths for the latent features, in each round of propagation.
        They then shape the anchor graph, and the neighbour graph over which labels propagate.
    priors : mapping or sequence of positive numbers, optional
        The classes' proportions among all rows, towards which those pseudo-labels are balanced.
    compare : bool, optional
        Whether to hold a fifth of the labels out for a while, to compare with labels alone.
    precision : {"auto", "float32", "bfloat16"}, default "auto"
        The networks' arithmetic in training. "auto" runs those for images in bfloat16 where the
        hardware has it, except the default network on a CPU.
    embed : str or path, optional
        A pretrained model for texts or images: a Hugging Face name, or a folder.
    distributed : bool, default False
        Whether to train as one of torchrun's ranks. Each gets all the data, and takes a shard of
        every batch.
    checkpoint : path, optional
        A file that is written every minute, at the end, and on SIGTERM or Ctrl-C.
    resume : bool, default False
        Whether to go on from `checkpoint`, if it exists. Changed data or settings are refused.
    log_dir : path, optional
        A folder for TensorBoard's logs of the losses.
    time_limit : float, optional
        Seconds for the fit. The schedule fits itself to them, and the default recipe for images
        uses them all, for up to 400 epochs. With a `checkpoint`, and with `resume`, `steps` or
        `epochs`, the schedule stays as it is, and the run stops so that a later one can go on.
    unlabeled : object, default -1
        The marker of an unlabeled row, beside None, NaN and "". With None, -1 is a class.
    n_jobs : int, optional
        Threads. By default torch's count.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where to compute. "auto" takes a GPU if there is one, unless the data is too small to gain.
    random_state : int, RandomState or Generator, optional
        The seed. On the CPU, it fixes the result for one value of `n_jobs`, unless `time_limit`
        changes the schedule.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        The classes, sorted.
    transduction_ : ndarray of shape (n,)
        A label for every row of X. Given labels are kept.
    label_distributions_ : ndarray of shape (n, c)
        Class probabilities for every row of X. They rank the classes, but are not calibrated.
    teacher_ : torch.nn.Module
        The moving average of the student, which makes the predictions.
    student_ : torch.nn.Module
        The network that the optimizer trained.
    history_ : list of dict
        Each entry has the "step", and the mean of each loss since the entry before: "supervised",
        "embedding", "consistency" and "pseudo_label".
    comparison_ : dict or None
        The number of held-out "labels", and the accuracy on them of "dage" and of "labels_alone",
        part of the way through training. None where fewer than 10 could be held out.
    n_steps_ : int
        The number of steps that were taken.
    seed_ : int
        What torch's generator and the sampler of contexts were seeded with.

    Examples
    --------
    >>> X = [[0.0], [0.1], [0.2], [0.3], [5.0], [5.1], [5.2], [5.3]]
    >>> y = ["low", "low", None, None, "high", "high", None, None]
    >>> DAGE(random_state=0).fit(X, y).transduction_[[2, 7]].tolist()
    ['low', 'high']
    """

    _STORED = (
        *SemiSupervisedClassifier._STORED,
        *("_preprocessor", "_smoothing_mu", "seed_", "history_", "comparison_", "n_steps_"),
    )
    _TRAINER: type[Trainer] = Trainer  # the baselines in bench/ have their own

    def __init__(
        self,
        recipe: str = "default",
        *,
        network: str | None = None,
        backbone: nn.Module | None = None,
        scale: str | None = None,
        augment: bool = True,
        flip: bool = False,
        steps: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        anchors: int | None = None,
        s: int | None = None,
        o: int | None = None,
        beta: float | None = None,
        r1: float | None = None,
        r2: float | None = None,
        refresh: int | None = None,
        pretrain: float | None = None,
        hops: int | None = None,
        embedding_weight: float | None = None,
        consistency_weight: float | None = None,
        consistency_on: str | None = None,
        pseudo_label_weight: float | None = None,
        learn_graph: bool | None = None,
        priors: Any = None,
        compare: bool | None = None,
        precision: str = "auto",
        embed: Any = None,
        distributed: bool = False,
        checkpoint: Any = None,
        resume: bool = False,
        log_dir: Any = None,
        time_limit: float | None = None,
        unlabeled: Any = UNLABELED,
        n_jobs: int | None = None,
        device: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.recipe = recipe
        self.network = network
        self.backbone = backbone
        self.scale = scale
        self.augment = augment
        self.flip = flip
        self.steps = steps
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.anchors = anchors
        self.s = s
        self.o = o
        self.beta = beta
        self.r1 = r1
        self.r2 = r2
        self.refresh = refresh
        self.pretrain = pretrain
        self.hops = hops
        self.embedding_weight = embedding_weight
        self.consistency_weight = consistency_weight
        self.consistency_on = consistency_on
        self.pseudo_label_weight = pseudo_label_weight
        self.learn_graph = learn_graph
        self.priors = priors
        self.compare = compare
        self.precision = precision
        self.embed = embed
        self.distributed = distributed
        self.checkpoint = checkpoint
        self.resume = resume
        self.log_dir = log_dir
        self.time_limit = time_limit
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, graph: Any = None, *, progress: ProgressCallback | None = None
    ) -> Self:
        """Train on all rows, and label them.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d); or images
            The rows. Images have the shape (n, height, width) or (n, height, width, channels).
        y : array of shape (n,)
            Each row's class, or the marker of an unlabeled row.
        graph : sparse matrix of shape (n, n), optional
            Weights of edges between the rows of X.
        progress : callable, optional
            Called now and then with the step, the number of steps, and a dict of the losses.

        Returns
        -------
        DAGE
            The fitted estimator itself.

        Raises
        ------
        InputError
            If the data, an argument or the checkpoint cannot be used.
        FloatingPointError
            If the loss turns NaN. The last good checkpoint is kept.
        """
        if self.backbone is not None and not isinstance(self.backbone, nn.Module):
            raise InputError(f"backbone must be a torch.nn.Module, not {self.backbone!r}")
        deadline = self._deadline()
        encoded, labels = self._encode_for_fit(X, y)
        saved = self._saved_run()
        seed = saved.seed if saved and self.random_state is None else self._seed()
        recipe, preprocessor, data = self._prepare(encoded, labels, graph, saved)
        with self._training(data, recipe, seed) as trainer:
            log = self._run(trainer, saved, deadline, progress or (lambda *_: None))
            trainer.finish()
            logits = infer(trainer.teacher, data.inputs).logits

        self._preprocessor = preprocessor
        self._smoothing_mu = recipe.smoothing_mu
        self.teacher_ = trainer.teacher.eval()
        self.student_ = trainer.student.eval()
        self.history_ = log.history
        self.comparison_ = log.comparison
        self.n_steps_ = trainer.step
        self.seed_ = trainer.seed
        proba = self._proba(logits, data.graph, data.codes)
        self._set_labels(
            encoded.encoder, encoded.image_errors, labels, Prediction.from_proba(proba)
        )
        _warn_if_no_better(log.comparison)
        return self

    def predict_proba(self, X: Any, graph: Any = None, *, student: bool = False) -> np.ndarray:
        """Return the class probabilities of new rows.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d); or images
            Rows of the kind that was fitted.
        graph : sparse matrix of shape (n, n), optional
            Weights of edges between these rows. The default recipe smooths the probabilities over
            them, and the paper's recipe predicts each row on its own.
        student : bool, default False
            Whether the student predicts, in place of the teacher.

        Returns
        -------
        ndarray of shape (n, c)
            The probabilities, with the columns in the order of `classes_`.
        """
        encoded = self.encode(X)
        outputs = self._outputs(encoded, self.student_ if student else self.teacher_)
        prediction = Prediction.from_proba(self._proba(outputs.logits, graph))
        prediction.blank_out(list(encoded.image_errors))
        return prediction.proba

    def predict(self, X: Any, graph: Any = None, *, student: bool = False) -> np.ndarray:
        """Return the likeliest class of each new row.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d); or images
            Rows of the kind that was fitted.
        graph : sparse matrix of shape (n, n), optional
            Weights of edges between these rows, as for `predict_proba`.
        student : bool, default False
            Whether the student predicts, in place of the teacher.

        Returns
        -------
        ndarray of shape (n,)
            One of `classes_` for each row.
        """
        likeliest = self.predict_proba(X, graph, student=student).argmax(axis=1)
        return self.classes_[likeliest]

    def transform(self, X: Any) -> np.ndarray:
        """Return the teacher's latent features of new rows.

        Parameters
        ----------
        X : array, sparse matrix, tensor or data frame of shape (n, d); or images
            Rows of the kind that was fitted.

        Returns
        -------
        float32 ndarray of shape (n, latent features)
            The features f(x), and then the embedding g(x).
        """
        outputs = self._outputs(self.encode(X), self.teacher_)
        with self._computing():
            return torch.cat([outputs.features, outputs.embeddings], dim=1).float().cpu().numpy()

    @property
    def _n_features_out(self) -> int:
        """The width of `transform`, from which scikit-learn names its columns."""
        config = self.teacher_.config
        is_text = config.network in LINEAR_NETWORKS
        return (config.n_classes if is_text else config.hidden_shape[0]) + config.embedding_size

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    # The interface for dagefast's own jobs, report and store.

    def describe(self) -> FitDescription:
        """Return how the training went."""
        check_is_fitted(self)
        training = TrainingDescription(self.n_steps_, self.history_, self.comparison_)
        return FitDescription({"teacher": {}, "student": {"student": True}}, training=training)

    def device_for(self, data: Encoded) -> torch.device:
        """Return where a fit runs. A user's backbone may be large, however small the data is."""
        return super().device_for(data) if self.backbone is None else self._device()

    def to_fields(self) -> dict[str, Any]:
        """Return what a model file holds, which is without the backbone and the run's paths."""
        fields = super().to_fields()
        fields["settings"] |= {"backbone": None, "checkpoint": None, "log_dir": None}
        fields["settings"] |= {"resume": False, "distributed": False}
        weights = {"teacher": self.teacher_.state_dict(), "student": self.student_.state_dict()}
        return fields | weights | {"network_config": self.teacher_.config}

    @classmethod
    def from_fields(cls, fields: dict[str, Any], supplied: dict[str, Any]) -> Self:
        """Rebuild a fitted model from `to_fields`, and from the backbone that `load` was given."""
        model = super().from_fields(fields, supplied)
        config = fields["network_config"]
        model.backbone = supplied["backbone"]
        model.teacher_ = rebuild_network(config, fields["teacher"], model.backbone)
        model.student_ = rebuild_network(config, fields["student"], model.backbone)
        return model

    # Fitting.

    def _prepare(
        self, encoded: Encoded, labels: Labels, graph: Any, saved: SavedRun | None = None
    ) -> tuple[Recipe, Preprocessor, TrainData]:
        """Choose the recipe, fit the preprocessor, and put the data on the device."""
        device = self.device_for(encoded)
        with self._computing():
            graph = None if graph is None else check_graph(graph, len(encoded))
            recipe, preprocessor = self._recipe_and_preprocessor(encoded, labels, saved)
            inputs = preprocessor(encoded, device)
            codes = torch.from_numpy(labels.without_rows(list(encoded.image_errors)).codes)
            sizes = likely_class_sizes(labels.counts) if self.priors is None else self.priors
            priors = torch.from_numpy(encode_priors(sizes, labels.classes)).float()
            data = TrainData(inputs, codes.to(device), priors.to(device), graph)
        return recipe, preprocessor, data

    def _recipe_and_preprocessor(
        self, encoded: Encoded, labels: Labels, saved: SavedRun | None
    ) -> tuple[Recipe, Preprocessor]:
        def recipe_for(kind: InputKind) -> Recipe:
            arguments, resumed = self.get_params(deep=False), saved.recipe if saved else None
            return choose_recipe(arguments, kind, len(encoded), labels.counts.sum(), resumed)

        has_named_network = self.backbone is None
        if isinstance(encoded.x, Tensor):
            recipe = recipe_for("images")
            flatten = has_named_network and not recipe.is_convolutional
            return recipe, ImagePreprocessor(ImageScaling.fit(encoded.x), recipe.scale, flatten)
        standardizer = Standardizer.fit(encoded.x, encoded.encoder.common_unit)
        recipe = recipe_for("text" if standardizer.sparse else "table")
        return recipe, FeaturePreprocessor.fit(
            encoded, standardizer, recipe, keep_sparse=has_named_network
        )

    @contextmanager
    def _training(self, data: TrainData, recipe: Recipe, seed: int) -> Iterator[Trainer]:
        """Join the other ranks if there are any, seed torch as the first, and yield a trainer."""
        device = data.inputs.device
        bfloat16 = self._uses_bfloat16(data.inputs, recipe)
        processes = join_ranks(device) if self.distributed else Processes()
        if processes.size > max(1, min(recipe.batch_size // 2, recipe.anchors)):
            raise InputError(f"{processes.size} ranks need a larger batch_size, or more anchors")
        seed = processes.all_gather(seed)[0]
        options = TrainOptions(backbone=self.backbone, bfloat16=bfloat16, processes=processes)
        with self._computing(self._torch_threads(data.inputs)), seeded(seed, device):
            yield self._TRAINER(data, recipe, seed, options)

    def _run(
        self, trainer: Trainer, saved: SavedRun | None, deadline: float, progress: ProgressCallback
    ) -> RunLog:
        """Take the trainer's steps, from the start or from the saved run."""
        processes = trainer.options.processes
        arguments = {"recipe": self.recipe, "augment": self.augment} | given_settings(vars(self))
        checkpoint = (
            Checkpoint(Path(self.checkpoint), trainer, arguments) if self.checkpoint else None
        )
        log = checkpoint.restore(saved) if checkpoint and saved else RunLog()
        if len(set(processes.all_gather((trainer.step, len(trainer.data.inputs))))) > 1:
            raise InputError("the ranks differ in their data or checkpoint: share one file system")
        log_dir = self.log_dir if processes.rank == 0 else None
        with logging_to_tensorboard(progress, log_dir, trainer.step) as progress:
            train(trainer, log, checkpoint, deadline, progress, paced=self._is_paced(trainer))
        return log

    def _is_paced(self, trainer: Trainer) -> bool:
        """Return whether a time limit is for the whole run, and not for one piece of it."""
        has_own_length = self.steps is not None or self.epochs is not None
        runs_in_pieces = bool(self.checkpoint) and (self.resume or has_own_length)
        was_paced = trainer.position.now != trainer.step
        return was_paced or not runs_in_pieces

    def _saved_run(self) -> SavedRun | None:
        """Return the run to go on from, if there is one."""
        if not require_choice(self.resume, "resume", (True, False)):
            return None
        if not self.checkpoint:
            raise InputError("resume needs the checkpoint to resume from")
        path = Path(self.checkpoint)
        return read_checkpoint(path) if path.exists() else None

    # Devices, threads and precision.

    def _fitted_device(self) -> torch.device:
        return next(self.teacher_.parameters()).device

    def _device(self) -> torch.device:
        is_rank = require_choice(self.distributed, "distributed", (True, False))
        return local_device(super()._device()) if is_rank else super()._device()

    def _torch_threads(self, inputs: Inputs) -> int:
        """Our networks for rows of features finish an operation before a second thread wakes."""
        return self._workers() if inputs.has_image_batches or self.backbone is not None else 1

    def _uses_bfloat16(self, inputs: Inputs, recipe: Recipe) -> bool:
        if require_choice(self.precision, "precision", ("auto", "float32", "bfloat16")) != "auto":
            return self.precision == "bfloat16"
        if not inputs.has_image_batches:  # small products gain less than their casts cost
            return False
        if recipe.network == "pooled_cnn" and inputs.device.type == "cpu":  # our kernel is float32
            return False
        return has_fast_bfloat16(inputs.device)

    @contextmanager
    def _computing(self, torch_threads: int = 1) -> Iterator[None]:
        exact = without_tf32() if self.precision == "float32" else nullcontext()
        with super()._computing(torch_threads), exact:
            yield

    # Predicting.

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        return Prediction.from_proba(self.predict_proba(data, graph))

    def _latent_rows(self, data: Encoded) -> Matrix:
        return centred_unit_rows(self._outputs(data, self.teacher_).embeddings)

    def _outputs(self, encoded: Encoded, network: nn.Module) -> Outputs:
        device = next(network.parameters()).device
        with self._computing(self._workers()):
            if isinstance(self._preprocessor, FeaturePreprocessor) and self.backbone is None:
                # In float32, a row's last bits would depend on the size of its batch.
                inputs = self._preprocessor(encoded, device, torch.float64)
                return infer(deepcopy(network).double(), inputs)
            return infer(network, self._preprocessor(encoded, device))

    def _proba(self, logits: Tensor, graph: Any, codes: Tensor | None = None) -> np.ndarray:
        """Return the probabilities, smoothed over `graph`. A row with a code keeps that label."""

        def with_labels(proba: Tensor) -> Tensor:
            if codes is None:
                return proba
            one_hot = nn.functional.one_hot(codes.clamp(min=0), proba.shape[1]).to(proba)
            return one_hot.where(codes[:, None] >= 0, proba)

        with self._computing():
            proba = with_labels(logits.double().softmax(1))
            if graph is not None:
                indptr, columns, values = normalized(check_graph(graph, len(proba)), proba.device)
                p = [indptr, columns, values.double()]
                proba = with_labels(smooth(p, proba, self._smoothing_mu))
            return proba.cpu().numpy()


def _warn_if_no_better(comparison: dict[str, float] | None) -> None:
    if comparison and comparison["dage"] <= comparison["labels_alone"] and comparison["dage"] < 1:
        warnings.warn(
            f"DAGE was no better than labels alone: on {comparison['labels']} held-out labels it "
            f"scored {comparison['dage']:.0%} against {comparison['labels_alone']:.0%}. So few can "
            "mislead, but check that the unlabeled rows are of the same kind as the labeled ones",
            DagefastWarning,
            stacklevel=3,
        )
