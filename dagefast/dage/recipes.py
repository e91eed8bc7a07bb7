"""The settings of a fit: the paper's, those of its authors' scripts, and our defaults.

The defaults were tuned on held-out training rows, and docs/methods/dage.md gives their reasons.
A number that is the same in every recipe is a named constant of the module that uses it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from dagefast.dage.augment import Augmentation
from dagefast.exceptions import InputError
from dagefast.utils.validation import require_choice, require_integer, require_real

Scale = Literal["auto", "contrast", "image", "uniform", "none"]
InputKind = Literal["images", "text", "table"]
NetworkName = Literal["pooled_cnn", "cnn13", "small_cnn", "mlp", "linear", "text", "anchor_scores"]
Compared = Literal["features", "probabilities"]

# With `learn_graph`. The first round has no latent space to learn on, so this leaves two that do.
_MIN_ROUNDS_TO_LEARN_GRAPH = 3

_count = partial(require_integer, minimum=1)
_fraction = partial(require_real, low=0, high=1)
_weight = partial(require_real, low=0, high=math.inf, ends="[)")
_positive = partial(require_real, low=0, high=math.inf, ends="()")
_flag = partial(require_choice, choices=(True, False))


@dataclass(frozen=True, kw_only=True)
class PseudoLabeling:
    """The settings of `pseudo_labels`, which is our addition to the paper."""

    rounds: int  # times that labels are propagated, evenly over the run
    pool_size: int  # rows that a round labels and then trains on, unless a graph is given
    mu: float  # how far labels spread
    # The weight of the predicted probabilities beside the given labels, at the first and last step.
    teacher_weight: tuple[float, float]
    sharpen_power: float  # of the propagated probabilities
    balance_strength: float  # from 0 to 1: how firmly the classes' sizes are held to the priors
    confidence_power: float  # a row's weight in the loss is this power of its confidence
    ridge_mu: float = 0.8  # how far the ridge regression's rows are smoothed
    max_steps_between_rounds: int | None = None  # so that a longer run has more rounds
    # For images: whether mu, and the pixels' part in the graph, follow how well its edges agree
    # with the teacher's classes.
    follows_homophily: bool = False
    averages_flips: bool = False  # of the teacher's logits, if the student sees mirrored images
    starts_on_labels: bool = False  # until the first round, which then is not at step 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one fit.

    A field that is annotated with a check is also an argument of `DAGE`, under the same name. A
    checkpoint holds every field by its name. So a new field needs a default, under which the runs
    of older checkpoints go on as they began.
    """

    # The network and its inputs.
    network: Annotated[NetworkName, partial(require_choice, choices=get_args(NetworkName))]
    embedding_size: int  # of g
    scale: Annotated[Scale, partial(require_choice, choices=get_args(Scale))]
    sublinear: bool = False  # whether scale "auto" takes the square roots of a text's values
    student_augmentation: Augmentation
    teacher_augmentation: Augmentation
    ramps_augmentation: bool = False  # whether the student's starts weak, until labels are learned

    # The anchor graph, and Algorithm 1.
    anchors: Annotated[int, _count]  # m
    s: Annotated[int, _count]  # nearest anchors
    o: Annotated[int, _count]  # farthest anchors
    beta: Annotated[float, _positive]  # the Gaussian kernel's bandwidth
    r1: Annotated[float, _fraction]  # the probability of a positive context
    r2: Annotated[float, _fraction]  # the probability of a context from the graph
    refresh: Annotated[int, _count]  # steps between the teacher's passes over the anchors
    pretrain: Annotated[float, _fraction]  # of the steps, which take Z from a given graph
    hops: Annotated[int, _count]  # of the random walks on that graph
    pretrain_r2: float | None = None  # r2 in those steps, if it differs
    graph_on_logits: bool = False  # whether equation 6 takes the class logits in place of f
    # Whether the teacher sees each batch for the sake of Algorithm 1. If not, the student's outputs
    # stand in for its own, unless the consistency loss needs those anyway.
    teacher_pass: bool = True
    context_loss: Literal["sigmoid", "softmax"] = "sigmoid"  # equation 4, or one over all anchors

    # Equation 8, and our fourth term.
    embedding_weight: Annotated[float, _weight]  # lambda 1
    consistency_weight: Annotated[float, _weight]  # lambda 2
    consistency_on: Annotated[Compared, partial(require_choice, choices=get_args(Compared))] = (
        "probabilities"  # as in Mean Teacher. Equation 5 takes the features f.
    )
    pseudo_label_weight: Annotated[float, _weight]
    pseudo_labeling: PseudoLabeling | None
    learn_graph: Annotated[bool, _flag]  # whether PG-Learn weights the latent features

    # The schedule. The run takes `steps`, or `epochs` if that is fewer and not below `min_steps`.
    steps: Annotated[int | None, _count]
    epochs: Annotated[int | None, _count]
    min_steps: int
    max_epochs: int | None = None  # to which a time limit may lengthen the run
    batch_size: Annotated[int, partial(require_integer, minimum=2)]
    labels_in_batch: int | None  # None: as many as a uniform draw holds
    optimizer: Literal["adam", "sgd", "muon"]
    learning_rate: Annotated[float, _positive]
    learning_rate_ramps: tuple[float, float]  # the fractions of the steps to ramp up, and down
    linear_ramp_down: bool = False  # and not Gaussian
    loss_ramp: float  # the fraction of the steps in which the unsupervised losses ramp up
    weight_decay: Annotated[float, _fraction]  # epsilon of equation 9
    ema_decay: tuple[float, float]  # alpha of equation 3: during the losses' ramp, and after it

    # Beyond training.
    compare: Annotated[bool, _flag]  # with labels alone, on labels that are held out for a while
    smoothing_mu: float  # for the predictions on a given graph; with 0 its edges are not used

    @property
    def n_steps(self) -> int:
        """The length of the run, which `choose_recipe` has settled."""
        assert self.steps is not None
        return self.steps

    @property
    def is_convolutional(self) -> bool:
        """Whether the named network needs images."""
        return self.network in ("pooled_cnn", "cnn13", "small_cnn")


PAPER_IMAGES = Recipe(  # Table 2
    network="cnn13",
    embedding_size=1024,
    scale="auto",
    student_augmentation=Augmentation(pixel_shift=2),
    teacher_augmentation=Augmentation(pixel_shift=2),
    anchors=500,
    s=5,
    o=100,
    beta=1.0,
    r1=0.5,
    r2=0.2,
    refresh=1,
    pretrain=1 / 15,  # the paper gives no length
    hops=1,
    embedding_weight=0.2,
    consistency_weight=8.0,
    consistency_on="features",
    pseudo_label_weight=0.0,
    pseudo_labeling=None,
    learn_graph=False,
    steps=None,
    epochs=400,
    min_steps=1,
    batch_size=100,
    labels_in_batch=None,
    optimizer="adam",
    learning_rate=0.003,
    learning_rate_ramps=(80 / 400, 50 / 400),
    loss_ramp=80 / 400,
    weight_decay=1e-4,
    ema_decay=(0.99, 0.999),
    compare=False,
    smoothing_mu=0.0,
)

PAPER_TEXT = replace(  # Table 3
    PAPER_IMAGES,
    network="text",
    embedding_size=20,
    scale="uniform",
    student_augmentation=Augmentation(),
    teacher_augmentation=Augmentation(),
    anchors=200,
    o=50,
    embedding_weight=3.25,
    consistency_weight=0.0,
    steps=30_000,
    epochs=None,
    labels_in_batch=20,
    optimizer="sgd",
    learning_rate=0.1,
    learning_rate_ramps=(0, 0),
    loss_ramp=4000 / 30_000,
    weight_decay=5e-5,
)

# The authors' released scripts. That for Citeseer is another method than their paper describes.
AUTHORS_IMAGES = replace(
    PAPER_IMAGES, graph_on_logits=True, consistency_on="probabilities", weight_decay=5e-5
)

AUTHORS_TEXT = replace(
    PAPER_TEXT,
    network="anchor_scores",
    consistency_on="probabilities",
    r1=1.0,  # one anchor that has the row's pseudo-label
    r2=0.0,
    pretrain=0.0,
    pretrain_r2=1.0,
    context_loss="softmax",
    embedding_weight=1.0,
    learning_rate_ramps=(4000 / 30_000, 2500 / 30_000),
    ema_decay=(0.0, 0.0),  # no teacher
)

# For a user's backbone, and for any named network but the default.
IMAGES_ON_OTHER_NETWORKS = replace(
    PAPER_IMAGES,
    network="small_cnn",
    embedding_size=128,
    student_augmentation=Augmentation(shift=0.1, affine=0.3, elastic=0.07, colour=0.3, cutout=0.3),
    teacher_augmentation=Augmentation(shift=0.04),
    # Passing 500 anchors through the teacher for each batch of 100 is half of a step's arithmetic.
    refresh=50,
    hops=3,  # within one hop, three in four of Cora's rows meet no anchor
    consistency_weight=2.0,
    consistency_on="probabilities",
    pseudo_label_weight=1.0,
    pseudo_labeling=PseudoLabeling(
        rounds=12,
        pool_size=12_000,
        mu=0.97,
        teacher_weight=(0, 3),
        sharpen_power=2,
        balance_strength=0.9,
        confidence_power=2,
    ),
    steps=2400,
    epochs=60,
    min_steps=200,
    batch_size=128,
    labels_in_batch=32,
    learning_rate_ramps=(0.02, 0.4),
    loss_ramp=0.1,
    weight_decay=3e-4,
    ema_decay=(0.95, 0.98),
    compare=True,
    smoothing_mu=0.8,
)

DEFAULT_IMAGES = replace(
    IMAGES_ON_OTHER_NETWORKS,
    network="pooled_cnn",
    scale="contrast",
    student_augmentation=Augmentation(
        shift=0.1, affine=0.2, elastic=0.03, colour=0.4, cutout=0.35, mixup=0.5
    ),
    ramps_augmentation=True,
    teacher_pass=False,  # it would be a fifth of a step
    consistency_weight=0.0,
    pseudo_labeling=PseudoLabeling(
        rounds=4,
        max_steps_between_rounds=200,
        starts_on_labels=True,
        pool_size=12_000,
        follows_homophily=True,
        averages_flips=True,
        mu=0.99,
        teacher_weight=(2, 10),
        sharpen_power=5,
        balance_strength=0.5,
        confidence_power=4,
    ),
    steps=2400,
    max_epochs=400,
    batch_size=96,
    labels_in_batch=16,
    optimizer="muon",
    learning_rate_ramps=(0.01, 0.7),
    linear_ramp_down=True,
    loss_ramp=0.02,
    ema_decay=(0.95, 0.99),
)

DEFAULT_TABLE = replace(
    IMAGES_ON_OTHER_NETWORKS,
    network="mlp",
    embedding_size=64,
    student_augmentation=Augmentation(noise=0.3, dropout=0.1),
    teacher_augmentation=Augmentation(),
    anchors=200,
    o=50,
    pseudo_labeling=PseudoLabeling(
        rounds=2,
        pool_size=20_000,
        mu=0.97,
        teacher_weight=(0.1, 0.5),
        sharpen_power=4,
        balance_strength=0.9,
        confidence_power=1,
    ),
    learn_graph=True,  # it gains on tables, and not on images or texts
    steps=1500,
    epochs=30,
    min_steps=300,
    batch_size=256,
    labels_in_batch=64,
    weight_decay=1e-3,
)


DEFAULT_TEXT = replace(
    DEFAULT_TABLE,
    network="linear",
    embedding_size=20,
    sublinear=True,
    student_augmentation=Augmentation(dropout=0.1),
    teacher_pass=False,  # a linear student's own outputs serve as well
    consistency_weight=0.0,
    # One round, from the ridge regression: more rounds of self-training lose accuracy.
    pseudo_labeling=PseudoLabeling(
        rounds=1,
        pool_size=50_000,
        mu=0.5,
        teacher_weight=(10, 10),
        sharpen_power=5,
        balance_strength=0.7,
        confidence_power=0,
        ridge_mu=0.9,
    ),
    learn_graph=False,
    min_steps=600,
    labels_in_batch=8,  # the pseudo-labels already hold what the labels say
    optimizer="sgd",  # Adam memorises rare words
    learning_rate=0.5,
    weight_decay=6e-3,
)


RECIPES: dict[str, dict[InputKind, Recipe]] = {
    "default": {"images": DEFAULT_IMAGES, "text": DEFAULT_TEXT, "table": DEFAULT_TABLE},
    "paper": {"images": PAPER_IMAGES, "text": PAPER_TEXT, "table": PAPER_TEXT},
    "authors": {"images": AUTHORS_IMAGES, "text": AUTHORS_TEXT, "table": AUTHORS_TEXT},
}


# The arguments of `DAGE` that replace a recipe's field, unless they are None.
_ARGUMENT_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Recipe, include_extras=True).items()
    if get_origin(hint) is Annotated
}


def choose_recipe(
    arguments: Mapping[str, Any],
    kind: InputKind,
    n_rows: int,
    n_labeled: int,
    resumed: Recipe | None = None,
) -> Recipe:
    """Return the recipe that `DAGE`'s arguments ask for, fitted to the size of the data.

    A `resumed` run starts from its own recipe, which the arguments that it began with leave as it
    is. So it ends as it began, whatever the defaults have become.
    """
    require_choice(arguments["recipe"], "recipe", tuple(RECIPES))
    base = resumed or _base_recipe(arguments, kind)
    overrides = given_settings(arguments)
    recipe = _with_overrides(base, overrides)
    augment = require_choice(arguments["augment"], "augment", (True, False))
    flip = require_choice(arguments["flip"], "flip", (True, False))
    needs_images = recipe.is_convolutional or recipe.scale in ("image", "contrast") or flip
    if needs_images and kind != "images":
        raise InputError(
            "a CNN, flip, and scale='image' or 'contrast' need images: "
            "(n, height, width[, channels])"
        )
    recipe = _with_augmentation(recipe, augment=augment, flip=flip)
    recipe = _with_pseudo_labeling(recipe, overrides, kind)
    recipe = _sized_for_data(recipe, base, n_rows, n_labeled)
    weights = recipe.embedding_weight, recipe.consistency_weight, recipe.pseudo_label_weight
    if base is DEFAULT_IMAGES and not any(weights):  # an unlabeled image would only cost time
        recipe = replace(recipe, labels_in_batch=recipe.batch_size)
    return recipe


def given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check those of `DAGE`'s arguments that replace a field of the recipe, and return them."""
    return {
        name: check(arguments[name], name)
        for name, check in _ARGUMENT_CHECKS.items()
        if arguments[name] is not None
    }


def _base_recipe(arguments: Mapping[str, Any], kind: InputKind) -> Recipe:
    base = RECIPES[arguments["recipe"]][kind]
    has_other_network = arguments["network"] not in (None, base.network)
    if base is DEFAULT_IMAGES and (has_other_network or arguments["backbone"] is not None):
        return IMAGES_ON_OTHER_NETWORKS
    return base


def _with_overrides(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    if "steps" in overrides and "epochs" in overrides:
        raise InputError("steps and epochs are two ways to say one thing: pass only one")
    if "steps" in overrides or "epochs" in overrides:  # the recipe's own limits no longer apply
        recipe = replace(recipe, steps=None, epochs=None, min_steps=1, max_epochs=None)
    return replace(recipe, **overrides)


def _with_augmentation(recipe: Recipe, *, augment: bool, flip: bool) -> Recipe:
    student = recipe.student_augmentation if augment else Augmentation()
    teacher = recipe.teacher_augmentation if augment else Augmentation()
    if recipe.consistency_weight:  # it compares two views of one row
        student = replace(student, mixup=0.0)
    student, teacher = replace(student, flip=flip), replace(teacher, flip=flip)
    return replace(recipe, student_augmentation=student, teacher_augmentation=teacher)


def _with_pseudo_labeling(recipe: Recipe, overrides: Mapping[str, Any], kind: InputKind) -> Recipe:
    """Make the loss's weight, its settings and `learn_graph` agree on whether it is used."""
    if recipe.learn_graph and "pseudo_label_weight" not in overrides:
        recipe = replace(recipe, pseudo_label_weight=1.0)
    if recipe.pseudo_label_weight == 0:
        if overrides.get("learn_graph"):
            raise InputError(
                "learn_graph makes pseudo-labels: it needs a pseudo_label_weight above 0"
            )
        return replace(recipe, pseudo_labeling=None, learn_graph=False)
    for_any_network = IMAGES_ON_OTHER_NETWORKS if kind == "images" else RECIPES["default"][kind]
    settings = recipe.pseudo_labeling or for_any_network.pseudo_labeling
    assert settings is not None
    if recipe.learn_graph:
        settings = replace(settings, rounds=max(settings.rounds, _MIN_ROUNDS_TO_LEARN_GRAPH))
        recipe = replace(recipe, graph_on_logits=False)  # the bandwidths are those of f
    return replace(recipe, pseudo_labeling=settings)


def _sized_for_data(recipe: Recipe, base: Recipe, n_rows: int, n_labeled: int) -> Recipe:
    """Settle the number of steps, and cut each size down to what the data allows."""
    steps = recipe.steps or math.inf
    if recipe.epochs is not None:
        epoch_steps = math.ceil(n_rows / recipe.batch_size)
        steps = min(steps, max(recipe.epochs * epoch_steps, recipe.min_steps))
    labels_in_batch = base.labels_in_batch
    if labels_in_batch is not None:  # another batch size keeps the labeled fraction
        labels_in_batch = max(1, labels_in_batch * recipe.batch_size // base.batch_size)
    if recipe.network == "anchor_scores":  # it has no context vectors for equation 4
        recipe = replace(recipe, context_loss="softmax")
    anchors = min(recipe.anchors, n_rows)
    half_of_anchors = max(1, anchors // 2)  # so that none is both near and far
    return replace(
        recipe,
        anchors=anchors,
        embedding_size=anchors if recipe.network == "anchor_scores" else recipe.embedding_size,
        s=min(recipe.s, half_of_anchors),
        o=min(recipe.o, half_of_anchors),
        steps=int(steps),
        labels_in_batch=labels_in_batch,
        compare=bool(recipe.compare and n_labeled < n_rows),
    )
