"""What a fit is asked for: a user's settings and classes, and the tuned numbers."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dagefast.core.guesses import Guesses
from dagefast.core.labels import (
    UNLABELED,
    Labels,
    check_class_list,
    encode_labels,
    nearest_class,
    within_class_list,
)
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.graph.neighbours import Search
from dagefast.utils.validation import listed


class Forest(NamedTuple):
    """The size of one tree ensemble, for all folds together."""

    fewest: int  # trees
    most: int  # at _FEW_LABELS or fewer, where each tree is noisy and costs next to nothing
    column_exponent: float
    at_random: bool = False  # its cuts are drawn, and it takes no bootstrap
    max_leaves: int = 512  # which bounds the size of their probabilities

    def n_trees(self, n_labels: int) -> int:
        """Return so many that the time of growing them stays about the same."""
        return min(max(self.most * _FEW_LABELS // n_labels, self.fewest), self.most)


_FEW_LABELS = 64
_RANDOM_FOREST, _BAGGED_TREES = Forest(48, 48, 0.6), Forest(16, 96, 1.1)
_EXTRA_TREES = Forest(96, 192, 0.7, at_random=True)
_GUESS_FOREST = Forest(24, 24, 0.7, max_leaves=64)
_AFFINITY = RBFAffinity(gamma=6.2)


@dataclass(frozen=True)
class Recipe:
    """The tuned numbers of a fit, set on the tuning draws that docs/benchmarks/auto.md describes.

    A number that prediction needs is part of a model file's meaning, and so is a constant of
    `dagefast.model` instead.
    """

    # Prepare.
    # Beyond twice so many rows, the learners are fitted on a sample of this size: every row costs
    # five neighbour searches, and a few labels cannot tell more from a larger graph.
    sample_rows: int = 10_000
    # With many classes the sample is smaller, to bound its rows times classes, and so the memory.
    sample_probabilities: int = 2**21
    min_sample_rows_per_class: int = 5
    # The views' graphs take PG-Learn's usual k, and about the affinity that it has at that k.
    k: int = 8
    affinity: RBFAffinity = _AFFINITY
    # Each fold costs a run of every learner, and with four it still trains on 75% of the labels.
    n_folds: int = 4
    # From so many rows on, the folds' solves on the graph of all rows are most of the time.
    many_rows: int = 200_000
    n_folds_of_many_rows: int = 3
    # With more classes, the probabilities decide the time and the memory. There are then no more
    # folds than a class has labels, and a table has none of the learners that added nothing there.
    many_classes: int = 32

    # The learned graph.
    # Learning takes about as long as all the rest, so it runs only where it is likely to gain.
    # Below this expected error, no data set gained.
    min_error_to_learn: float = 0.02
    # The gain grows with that error, with the graphs' part of the weight, and with the columns:
    # among a few, the other learners find those that matter.
    columns_for_half_gain: int = 100
    min_removable_error: float = 0.01
    # Learning's time grows with a row's values, and its gain no longer does. Wider rows, such as a
    # cell's genes, must promise more in proportion. Images of 32 x 32 in colour are below this.
    costly_row_values: int = 4000
    # Columns of noise show as a lower cross-entropy of the kernel regression that weighs its
    # columns. By chance, the two seldom differ by so much.
    min_relevance_gain: float = 0.15
    lone_weight: float = 4
    # A fold must not reuse a graph that has seen its labels, so there are several searches, and
    # each is short. Two long steps from the best start gain about as much as PGLearn's whole
    # search. Without noisy columns, one of the two likeliest starts nearly always wins.
    search_starts: int = 2
    search_steps: int = 2
    search_learning_rate: float = 0.55
    # Its prior weight is 1 with so many labels a class, and grows by this power as they get fewer:
    # its labels travel farthest, as they must along rings and spirals.
    usual_labels_per_class: float = 15
    few_labels_exponent: float = 0.7
    # An update learns again once the labels that have changed are this fraction of those learned
    # from. The time of all updates is then a constant multiple of that of the last learning.
    learn_again_at: float = 0.5

    # The base learners.
    # Labels are few, so each must travel far.
    spreading_mu: float = 0.99
    # Its prior weight, where a learner's is 1: Poisson learning repeats much of it.
    spreading_prior: float = 0.6
    # Poisson learning's potentials have no scale. At unit length, this makes them logits.
    poisson_scale: float = 4
    # Its prior weight in the whitened view, whose graph no other learner has.
    whitened_poisson_prior: float = 1.6
    # Predictions cover every node, so they need to travel less far than labels.
    smoothing_mu: float = 0.9
    # The powers that sharpen pseudo-labels: before each smoothing, and of the graphs' consensus,
    # which as a product is sharp already.
    smoothing_power: float = 3
    consensus_power: float = 2
    # Self-training drifts, so a refined learner takes few rounds.
    refined_graph_rounds: int = 3
    # EM needs more rounds from the labels alone than from the graphs' consensus.
    mixture_rounds: int = 10
    refined_mixture_rounds: int = 2
    # A labeled row counts for so many others in a class's mean, since its class is certain.
    mixture_label_weight: float = 3
    # The mean gap between the two best logits. In many dimensions the mixture is far surer than
    # that, and EM would never move.
    mixture_margin: float = 3
    # Light ridge penalties, on features of total variance 1 and on a kernel whose diagonal is 1.
    logistic_penalty: float = 0.03
    kernel_penalty: float = 0.05
    # A fixed count needs no wait for a GPU. It stops a few hundredths of a probability short of
    # the optimum, as tests/auto/test_learners.py shows.
    logistic_steps: int = 40
    # Kernel ridge regression is cubic in its labels.
    max_kernel_labels: int = 1500
    # Its scores have no scale. This standard deviation makes them logits.
    kernel_logit_std: float = 2
    # Its prior weight with scaled columns: it stands for the one without them too.
    relevance_prior: float = 2
    # Up to so many columns in a common unit, such as sensors' readings, are treated as a table too.
    max_table_columns: int = 256
    # So are up to so many sparse columns of amounts, such as a spectrum's peaks.
    max_sparse_table_columns: int = 2000
    # A split tries d to some power of the d columns. The usual square root misses the few columns
    # that matter, where labels are too few for deep trees.
    random_forest: Forest = _RANDOM_FOREST
    extra_trees: Forest = _EXTRA_TREES
    bagged_trees: Forest = _BAGGED_TREES
    # The bagged trees' prior weight, which their disagreement with the others lowers again.
    bagged_prior: float = 2
    # With fewer labels a class, some column separates them by chance.
    labels_to_bag: float = 7
    columns_to_bag: int = 5  # of fewer, the random forest tries most too
    # A class's covariance is estimated in so many dimensions, from a prior that counts for so many
    # labels, and of which this part is the covariance of all rows.
    quadratic_rank: int = 20
    quadratic_prior_labels: float = 10
    quadratic_ridge: float = 0.05

    # Weak labels. So many rows stand in for a class's labels, and each real one replaces one. More
    # were too often wrong.
    stand_in_rows: int = 3
    # The likeness to the names has no scale. This standard deviation makes it logits.
    name_logit_std: float = 2
    # A name is a rough guide, which a row's nearest neighbours correct.
    name_mu: float = 0.8
    # Its prior weight, in multiples of a usual learner's, and the labels a class that halve it.
    name_prior: float = 8
    labels_to_halve_names: float = 3
    # Guesses are noisy, so small models of them do as well as larger ones.
    guess_landmarks: int = 200
    guess_forest: Forest = _GUESS_FOREST
    # They join the stack where the guesses are worth this part of the labels, and their prior odds
    # are at most a multiple of that part.
    min_guess_worth: float = 0.1
    max_odds_per_worth: float = 5
    # Of a poor and of a perfect source with independent errors, regressions explain up to this
    # part of what the true classes would.
    explained_by_classes: tuple[float, float] = (0.82, 0.99)
    # How fast systematic errors lower the prior weights of those regressions and of own guesses.
    systematic_slopes: tuple[float, float] = (1.3, 2)
    least_guess_weight: float = 0.04
    # Beside own guesses, the calibrated ensemble's weight of 1 counts for so many labels.
    ensemble_strength: float = 30
    # With fewer, the guesses tell more than the labels of how sure the ensemble may be.
    few_labels: int = 30

    # Stack.
    # How firmly a learner's class proportions are drawn to the priors, from 0 to 1. Spreading
    # from a few labels lets one class swallow others; in a mixed table it does so less, and the
    # classes are seldom equal.
    balance: float = 0.7
    balance_in_tables: float = 0.2
    # The prior weights' sum, which is the mean of the largest logit where all learners agree. The
    # last round's is larger, since its learners add what the others could not see.
    prior_weight_sum: float = 5.0
    last_prior_weight_sum: float = 6.0
    # About how many labels the prior weights count for. A handful must not overturn them.
    prior_strength: float = 4.0
    # In the last round fewer: its few weights are soon known, and a given graph may be of no use.
    last_prior_strength: float = 3.0

    # The learners on all rows. Their prior weights are multiples of the stack's before them.
    # The graph of all rows is denser than the sample's, and as a rule earns most of the weight.
    all_rows_prior: float = 3
    # The graph takes so many rows, which need about 1 kB each, and at most so many rows times
    # classes. It is a number and not the memory at hand, so that any machine gives the same labels.
    graph_rows: int = 2_000_000
    graph_probabilities: int = 2**26
    # Where a network smooths its labels, fewer links will do, and fewer of them cross a border.
    graph_k: int = 6
    # Its components: so many if they are whitened, and else as many more as give so many values.
    graph_rank: int = 48
    graph_values: int = 2**25
    # Up to so many sparse rows are linked by their own columns, in a time that is quadratic.
    max_sparse_graph_rows: int = 40_000
    # 1 - mu is this multiple of the labels' fraction of the nodes, between that of `spreading_mu`
    # and a least one: the fewer the labels, the farther each must travel.
    restarts_per_label: float = 2
    min_restart: float = 0.003
    # DAGE has edges or images that no other learner can use.
    network_prior: float = 3
    # A user has chosen their classifier for a reason. Of m, each gets 1 / sqrt(m) of this.
    user_prior: float = 0.43
    # A given graph's logistic regression and mixture, on averages and then by hop; its spreading.
    given_graph_priors: tuple[float, ...] = (1.3, 1, 0.23, 0.54, 0.38)
    # Averaged rows repeat each other, so their labels are worth less than their number.
    given_graph_penalty: float = 0.4
    # With fewer or smaller images, or less time, a network does not catch up with the graphs.
    network_min_images: int = 2000
    network_min_image_side: int = 16
    network_min_seconds: float = 60
    # On images, or beyond so many rows, DAGE is too slow to train once for each fold.
    network_max_rows_for_folds: int = 20_000

    # Diagnose.
    # In the calibration, a group of m labels counts as m^(1 - 0.75): its errors come together.
    group_discount: float = 0.75
    # If this fraction of the held-out labels has no path to a label, as with subjects or a table's
    # categories, then the lack of a path says nothing against a row.
    common_disconnection: float = 0.15


@dataclass(frozen=True)
class Settings:
    """AutoLabeler's arguments, checked, and with class codes in place of classes."""

    priors: np.ndarray | None
    positive: int | None
    min_recall: float | None
    descriptions: dict[Any, str] | None  # by the classes' names, where a text model can use them
    search: Search
    network: bool | None
    estimators: dict[str, Any]
    n_jobs: int | None
    recipe: Recipe


def check_estimators(estimators: Any) -> dict[str, Any]:
    """Return the classifiers by their names, if all can join the stack."""
    if estimators is None:
        return {}
    if not isinstance(estimators, Mapping) or not all(isinstance(key, str) for key in estimators):
        raise InputError('estimators must map names to classifiers, as in {"trees": classifier}')
    for name, estimator in estimators.items():
        if isinstance(estimator, type):
            raise InputError(f"the estimator {name!r} is a class: pass {estimator.__name__}()")
        if lacking := [
            m for m in ("get_params", "fit", "predict_proba") if not hasattr(estimator, m)
        ]:
            raise InputError(
                f"the estimator {name!r} has no {lacking[0]}, which stacking needs (a classifier "
                "without probabilities gets them from sklearn.calibration.CalibratedClassifierCV)"
            )
    return dict(estimators)


def text_features(encoder: Encoder) -> list[slice]:
    """Return where the embedded texts lie among the features."""
    spans, start = [], 0
    for column in (each for each in encoder.columns or [] if each.is_used):
        if column.kind == "text" and not column.vocabulary:
            spans.append(slice(start, start + column.width))
        start += column.n_features
    return spans


def encode_targets(
    y: Any, n: int, unlabeled: Any, classes: Any, positive: Any, embed: Any, guesses: Guesses | None
) -> Labels:
    """Return the labels, with all of the listed `classes`, or else with those that are guessed."""
    if classes is None and guesses is None:
        labels = encode_labels(y, unlabeled, n, 2 if positive is None else 1)
    else:
        labels = encode_labels(np.full(n, None) if y is None else y, unlabeled, n, min_classes=0)
        if classes is not None:
            labels = within_class_list(labels, list(check_class_list(classes, unlabeled)))
        elif guesses is not None:
            labels = guesses.with_own_classes(labels)
        if classes is None or embed is None:  # before the rows are encoded, which may take long
            _require_enough(labels, positive, guesses.guessed_classes(labels) if guesses else None)
    positive_code(positive, labels.classes)
    return labels


def positive_code(positive: Any, classes: np.ndarray) -> int | None:
    """Return the code of the positive class, if there is one."""
    names = classes.tolist()
    if positive is not None and (np.ndim(positive) or positive not in names):
        raise InputError(
            f"the positive class {positive!r} has no label; the nearest class that has one is "
            f"{nearest_class(positive, names)!r}"
        )
    return None if positive is None else int(names.index(positive))


def with_classes_to_fit(labels: Labels, positive: Any, is_guessed: np.ndarray | None) -> Labels:
    """Drop the classes without a label or a guess. Give a lone positive one a second class."""
    is_kept = _require_enough(labels, positive, is_guessed)
    kept = labels.with_classes(is_kept)
    if len(kept.classes) == 1:
        return labels if len(labels.classes) == 2 else _with_other_class(kept)
    if empty := labels.classes[~is_kept].tolist():
        message = f"{len(empty):,} classes have no label, so no row gets them ({listed(empty, 10)})"
        warnings.warn(message, DagefastWarning, stacklevel=4)
    return kept


def _require_enough(labels: Labels, positive: Any, is_guessed: np.ndarray | None) -> np.ndarray:
    """Return which classes have a label or a guess."""
    is_found = labels.counts > 0 if is_guessed is None else (labels.counts > 0) | is_guessed
    found = labels.classes[is_found].tolist()
    if len(found) < 2 and (positive is None or found != [positive] or not labels.counts.any()):
        given = "a label" if is_guessed is None else "a label or guesses"
        problem = f"only the class {found[0]!r} has {given}" if found else f"no row has {given}"
        raise InputError(
            f"{problem}: label some rows of at least two classes or, for texts, embed them with a "
            "text model, which can go by the classes' names"
        )
    return is_found


def _with_other_class(labels: Labels) -> Labels:
    """Add a class for all else: "not" and the name, or for a number 0 (1, if the class is 0)."""
    (name,) = labels.classes.tolist()
    classes = np.sort(
        np.array([name, f"not {name}" if isinstance(name, str) else type(name)(not name)])
    )
    code = classes.tolist().index(name)
    return Labels(classes, np.where(labels.codes == UNLABELED, UNLABELED, code))
