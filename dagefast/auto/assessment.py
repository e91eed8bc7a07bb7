"""From a fit's logits to calibrated shares, and to all that is said about trusting them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.blended import Said, Sample
from dagefast.auto.priors import estimate_priors
from dagefast.auto.trust.accuracy import Audit, Estimate, Judges, rank_suspects
from dagefast.auto.trust.calibration import Calibration
from dagefast.auto.trust.novelty import clusters_among
from dagefast.auto.verdict import Verdict
from dagefast.dage.spreading import balancing_factors
from dagefast.encode.classifier import Judgement
from dagefast.pglearn.holdout import Seeds
from dagefast.pglearn.model import as_guess
from dagefast.store.objects import stored

_USUAL_ISLANDS = 0.15  # of the held-out labels


@stored("Assessment")
@dataclass(frozen=True)
class Assessment:
    priors: np.ndarray
    calibration: Calibration
    islands_are_usual: (
        bool  # held-out labels often had no path to a label, and so speak for such rows
    )
    audit: Audit
    suspects: np.ndarray  # rows, the most suspect first
    novelty: np.ndarray  # (n,)
    heard: np.ndarray  # the rows that the committee heard
    nodes: np.ndarray  # and their nodes in its graphs
    clusters: list[np.ndarray]  # of unreached or novel nodes, the largest first

    @classmethod
    def of(
        cls,
        said: Said,
        verdict: Verdict,
        sample: Sample,
        seeds: Seeds,
        given_priors: Tensor | None,
    ) -> "Assessment":
        """`seeds` lie on the rows."""
        is_judge, shares = verdict.folds >= 0, said.logits.softmax(1)
        held_out, classes = verdict.held_out[is_judge], seeds.classes[is_judge]
        priors = given_priors
        if priors is None:
            speaks = seeds.speaks[is_judge]
            priors = estimate_priors(shares, held_out[speaks].softmax(1), classes[speaks])
        offsets = balancing_factors(shares.double(), priors.double(), strength=1).log()
        del shares
        labeled, shares_of_classes = _numpy(seeds.nodes), _numpy(priors.double())
        judges = Judges.of(
            _numpy(classes),
            None if seeds.groups is None else _numpy(seeds.groups[is_judge]),
            shares_of_classes,
        )
        counts = torch.from_numpy(judges.weights / judges.crowding**0.75).to(offsets)
        is_open = torch.ones_like(said.reached).index_fill_(0, seeds.nodes, False)

        def estimate(
            offsets: Tensor, tested: Tensor, logits: Tensor, novelty: Tensor
        ) -> tuple[Calibration, Estimate, np.ndarray]:
            calibration = Calibration.fit(offsets, tested, classes, counts)
            shares = _numpy(calibration(tested))
            # With all labels the fit is surer than without a fold, and rightly so; but on new
            # groups that gain proved hollow, so there only the held-out labels count.
            if len(shares) and (seeds.groups is not None or len(logits) == 0):
                expected = float(shares.max(axis=1).mean())
            elif len(logits):
                expected = float(calibration(logits, novelty).amax(1).mean())
            else:
                expected = 1 / len(offsets)
            return calibration, Estimate.of(judges, shares, expected), shares

        heard, nodes, hearing = sample.rows, sample.problem.node_of_row, sample.hearing
        rows, open_nodes = heard[is_open[heard]], nodes[is_open[heard]]
        novelty = said.novelty[rows]
        calibration, ours, our_shares = estimate(offsets, held_out, said.logits[rows], novelty)
        logits = hearing.alone.logits
        _, alone, their_shares = estimate(
            balancing_factors(logits[nodes].double().softmax(1), priors.double(), 1).log(),
            hearing.alone.held_out[is_judge[sample.has_label]],
            logits[open_nodes],
            novelty,
        )
        sizes = np.bincount(judges.classes, minlength=len(offsets))
        audit = Audit(ours, alone, sizes, *Audit.compare(judges, our_shares, their_shares))

        was_tested = ~sample.has_label
        was_tested[sample.has_label] = hearing.verdict.folds >= 0
        tested = _numpy(calibration(verdict.held_out[was_tested]))
        suspects = labeled[_numpy(was_tested)][
            rank_suspects(tested, _numpy(seeds.classes[was_tested]))
        ]

        islands_are_usual = int(hearing.stranded.sum()) >= max(_USUAL_ISLANDS * len(classes), 2)
        flagged = torch.zeros_like(hearing.graph.model.reached)
        flagged[nodes] = (_unreached(said, islands_are_usual) | (said.novelty > 1))[heard]
        flagged[sample.problem.seeds.nodes] = False
        return cls(
            shares_of_classes,
            calibration,
            islands_are_usual,
            audit,
            suspects,
            _numpy(said.novelty.float()),
            _numpy(heard),
            _numpy(nodes),
            clusters_among(hearing.scene.graphs["plain"], flagged),
        )

    def judge(self, said: Said) -> Judgement:
        shares = self.calibration(said.logits, said.novelty)
        unreached = _unreached(said, self.islands_are_usual)
        shares[unreached] = as_guess(self.calibration(said.logits[unreached]))
        return Judgement(_numpy(shares), _numpy(unreached), _numpy(said.novelty > 1))


def _unreached(said: Said, islands_are_usual: bool) -> Tensor:
    return ~said.reached & (said.novelty > 1) if islands_are_usual else ~said.reached


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
