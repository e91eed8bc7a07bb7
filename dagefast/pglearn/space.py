"""What all searches on one set of rows share, whatever their labels."""

from functools import cached_property

from torch import Tensor

from dagefast.encode.standardize import L2Normalizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.matrix import Matrix
from dagefast.pglearn.candidates import Candidates
from dagefast.pglearn.starts import unsupervised_starts
from dagefast.pglearn.trial import TrialConfig


class SearchSpace:
    """The rows' starts, and each start's transformed rows and candidate neighbours.

    Each is computed on first use. None depends on a label, so a search without a fold may share
    them with a search on all labels.
    """

    def __init__(self, statistics: FeatureStatistics) -> None:
        self.statistics = statistics
        self._rows: dict[L2Normalizer | None, Matrix] = {}
        self._candidates: dict[tuple[L2Normalizer | None, Tensor], Candidates] = {}

    @cached_property
    def starts(self) -> list[TrialConfig]:
        """The informed starts that need no label, the least penalised first."""
        return unsupervised_starts(self.statistics)

    def rows(self, config: TrialConfig) -> Matrix:
        """Return the rows as the configuration's graph measures them."""
        if config.normalizer not in self._rows:
            self._rows[config.normalizer] = config.transform(self.statistics.rows)
        return self._rows[config.normalizer]

    def candidates(self, config: TrialConfig) -> Candidates | None:
        """Return those of the configuration's start, if it has one that others share."""
        if config.start_weights is None:
            return None
        key = config.normalizer, config.start_weights  # both hash by identity
        if key not in self._candidates:
            self._candidates[key] = Candidates(self.rows(config), config.start_weights)
        return self._candidates[key]
