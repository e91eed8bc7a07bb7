"""Whether learning a graph can change the result, judged from the candidates' first fits."""

from typing import NamedTuple

from torch.nn import functional as F

from dagefast.auto.recipe import Recipe
from dagefast.auto.solve import Solved


class GateProperties(NamedTuple):
    """What the first fits say of the gain from learning."""

    expected_error: float
    removable_error: float  # where graphs over many columns carry the ensemble; for its cost
    relevance_gain: float  # in the kernel regression's cross-entropy, from weights on its columns

    @classmethod
    def measure(cls, solved: Solved) -> "GateProperties":
        """Take them from the ensemble without a learned graph."""
        rows, recipe = solved.prepared.nodes.rows, solved.prepared.recipe
        expected_error = 1 - float(solved.ensemble.logits.logits.T.softmax(0).amax(0).mean())
        by_columns = rows.n_features / (rows.n_features + recipe.columns_for_half_gain)
        cost = max(1, rows.values.numel() / len(rows) / recipe.costly_row_values)
        return cls(
            expected_error,
            expected_error * solved.graph_fraction * by_columns / cost,
            _oof_loss(solved, "kernel") - _oof_loss(solved, "relevant"),
        )

    def promise_gain(self, recipe: Recipe) -> bool:
        """Return whether errors are left that weights on the columns are likely to remove."""
        return self.expected_error >= recipe.min_error_to_learn and (
            self.removable_error >= recipe.min_removable_error
            or self.relevance_gain >= recipe.min_relevance_gain
        )


def learning_can_help(solved: Solved) -> bool:
    """Return whether PG-Learn's searches are worth their time."""
    if not solved.spreading.search:  # the labels can validate nothing
        return False
    if solved.prepared.smoothed is not None:  # a given graph leaves the learned one little weight
        return False
    if solved.prepared.statistics.holds_counts:  # a weight for each word only fits the labels
        return False
    return GateProperties.measure(solved).promise_gain(solved.prepared.recipe)


def _oof_loss(solved: Solved, key: str) -> float:
    """Return one candidate's cross-entropy, at about the weight that it would get on its own."""
    validation = solved.supervision.validation
    is_tested = validation.fit_of_label > 0
    logits = solved.prepared.recipe.lone_weight * solved.members[key].scaled.oof_logits[is_tested]
    return float(F.cross_entropy(logits, validation.labeled.classes[is_tested]))
