"""The tuned numbers of an AutoLabeler fit.

Those in derived.json are fitted by a script, and the others set by hand, on the tuning draws that
docs/benchmarks/auto.md describes. A number that prediction needs is part of the model file's
meaning, and so is a constant of its module instead.
"""

from dataclasses import dataclass, replace

from dagefast.auto.prior_weights import DERIVED, Coefficients
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.pglearn import recipes as pglearn

_SEARCH = replace(
    pglearn.DEFAULT,
    population=6,
    rounds=1,
    first_steps=0,
    finish_best=True,
    max_steps=4,
    learning_rate=0.33,
)
_AFFINITY = RBFAffinity(gamma=6.2)
_PRIOR_COEFFICIENTS = Coefficients(**DERIVED["prior_weights"])


@dataclass(frozen=True)
class Recipe:
    """The settings of one fit, by its stages."""

    # Prepare.
    # Beyond twice so many rows, the candidates are fitted on a sample of this size: every row costs
    # five neighbour searches, and a few labels cannot tell more from a larger graph.
    sample_rows: int = 10_000
    # With many classes the sample is smaller, to bound its rows times classes, and so the memory.
    sample_probabilities: int = 2**21
    min_sample_rows_per_class: int = 5
    # The views' graphs take PG-Learn's usual k, and about the affinity that it has at that k.
    k: int = 8
    affinity: RBFAffinity = _AFFINITY
    # Each fold costs a run of every candidate, and with four it still trains on 75% of the labels.
    n_folds: int = 4

    # Learn.
    # Learning takes longer than all the rest, so it runs only where it is likely to gain. Below
    # this expected error, no data set gained.
    min_error_to_learn: float = 0.02
    # The gain grows with that error, with the graphs' part of the weight, and with the columns:
    # among a few, the other candidates find those that matter.
    columns_for_half_gain: int = 100
    min_removable_error: float = DERIVED["gate"]["min_removable_error"]
    # Learning's time grows with a row's values, and its gain no longer does. Wider rows, such as a
    # cell's genes, must promise more in proportion. Images of 32 x 32 in colour are below this.
    costly_row_values: int = 4000
    # Columns of noise show as a lower cross-entropy of the kernel regression that weighs its
    # columns. By chance, the two seldom differ by so much.
    min_relevance_gain: float = DERIVED["gate"]["min_relevance_gain"]
    lone_weight: float = 4
    # A fold must not reuse a graph that has seen its labels, so there are five searches, and each
    # is short. Four long steps from the best start gain about as much as PGLearn's whole search.
    search: pglearn.Recipe = _SEARCH
    # An update learns again once the labels that have changed are this fraction of those learned
    # from. The time of all updates is then a constant multiple of that of the last learning.
    learn_again_at: float = 0.5

    # Solve.
    # Labels are few, so each must travel far.
    spreading_mu: float = 0.99
    # Poisson learning's potentials have no scale. At unit length, this makes them logits.
    poisson_scale: float = 4
    # Predictions cover every node, so they need to travel less far than labels.
    smoothing_mu: float = 0.9
    # The powers that sharpen pseudo-labels: before each smoothing, and of the graphs' consensus,
    # which as a product is sharp already.
    smoothing_power: float = 3
    consensus_power: float = 2
    # Self-training drifts, so a refined candidate takes few rounds.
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
    # the optimum, as tests/auto/test_candidates.py shows.
    logistic_steps: int = 40
    # Kernel ridge regression is cubic in its labels.
    max_kernel_labels: int = 1500
    # Its scores have no scale. This standard deviation makes them logits.
    kernel_logit_std: float = 2
    # Up to so many columns in a common unit, such as sensors' readings, are treated as a table too.
    max_table_columns: int = 256
    # So are up to so many sparse columns of amounts, such as a spectrum's peaks.
    max_sparse_table_columns: int = 2000
    # The trees of all folds together. Twice as many gain a tenth of a point.
    forest_trees: int = 48
    extra_trees: int = 96
    # A split tries d to these powers of the d columns. The usual square root misses the few columns
    # that matter, where labels are too few for deep trees.
    forest_column_exponent: float = 0.6
    extra_column_exponent: float = 0.7
    # A class's covariance is estimated in so many dimensions, from a prior that counts for so many
    # labels, and of which this part is the covariance of all rows.
    quadratic_rank: int = 20
    quadratic_prior_labels: float = 10
    quadratic_ridge: float = 0.05

    # The classes' names. So many rows stand in for a class's labels, and each real one replaces
    # one.
    # More were too often wrong.
    rows_for_name: int = 3
    # The likeness to the names has no scale. This standard deviation makes it logits.
    name_logit_std: float = 2
    # A name is a rough guide, which a row's nearest neighbours correct.
    name_mu: float = 0.8
    # Its prior weight, in multiples of a usual candidate's, and the labels a class that halve it.
    name_prior: float = 8
    labels_to_halve_names: float = 3

    # Stack.
    # How firmly a candidate's class proportions are drawn to the priors, from 0 to 1. Spreading
    # from a few labels lets one class swallow others; in a mixed table it does so less, and the
    # classes are seldom equal.
    balance: float = 0.7
    balance_in_tables: float = 0.2
    prior_coefficients: Coefficients = _PRIOR_COEFFICIENTS
    # The prior weights' sum, which is the mean of the largest logit where all candidates agree.
    prior_weight_sum: float = 5.0
    # About how many labels the prior weights count for. A handful must not overturn them.
    prior_strength: float = 4.0
    # The prior weights of the ensemble so far, and of a stage. The graph of all rows is denser than
    # the sample's but is one model; DAGE has edges or images that no other candidate can use.
    full_graph_prior: tuple[float, float] = (3.0, 3.0)
    network_prior: tuple[float, float] = (1.5, 4.5)
    # The same for a user's classifier, which they chose for a reason. Of m, each gets 1 / sqrt(m).
    user_prior: tuple[float, float] = (3.5, 1.5)
    # The same for a given graph's logistic regression and mixture, on averages and then by hop, and
    # for its label spreading.
    given_graph_prior: tuple[float, ...] = (1.3, 1.7, 1.3, 0.3, 0.7, 0.5)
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


DEFAULT = Recipe()
