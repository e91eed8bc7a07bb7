"""Audits of a fit, and of simulated labels, beside the true classes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dagefast import AutoLabeler
from dagefast.diagnostics.accuracy import wilson
from dagefast.diagnostics.certificate import Certificate, NestedTests, certified_places

AUDITS, ANSWERS, TARGET = 5, 300, 0.95  # of each fit
JUST_SHORT, AUDITS_OF_A_SEED = 0.052, 400  # an error rate
LOOKS: dict[str, Sequence[int]] = {  # the answers at each
    "once, at 300 answers": [300],
    "six times, from 50 to 300": range(50, 301, 50),
    "six times, from 100 to 600": range(100, 601, 100),
    "six times, from 300 to 1,800": range(300, 1801, 300),
}


def share_coverage(shares: pd.DataFrame, truth: np.ndarray) -> float:
    """Return the fraction of the classes whose interval holds their share of the known rows."""
    true = pd.Series(truth[truth >= 0]).value_counts(normalize=True).reindex(shares.index)
    return float(true.between(shares.low - 1e-12, shares.high + 1e-12).mean())


def audit(
    model: AutoLabeler, truth: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
    """Audit random samples of the `rows`, and hold the results against the true classes."""
    is_right = model.transduction_ == truth
    ranked = rows[np.argsort(-model.label_distributions_.max(axis=1)[rows], kind="stable")]
    qualifies = is_right[ranked].cumsum() >= TARGET * np.arange(1, len(rows) + 1)
    largest = np.flatnonzero(qualifies).max(initial=-1) + 1
    samples = (rng.permutation(rows)[:ANSWERS] for _ in range(AUDITS))
    proofs = [model.certify(sample, truth[sample].astype(object), TARGET) for sample in samples]
    sets = [proof.rows for proof in proofs]
    metrics = {
        "audits that fail": np.mean([len(s) and is_right[s].mean() < TARGET for s in sets]),
        "audit's coverage of the shares": np.mean(
            [share_coverage(proof.class_shares, truth) for proof in proofs]
        ),
        "width over counting's": np.mean([_width_over_counting(proof) for proof in proofs]),
    }
    if 2 * largest >= len(rows):
        metrics["certified"] = np.mean([min(len(each) / largest, 1) for each in sets])
    return {name: float(value) for name, value in metrics.items()}


def _width_over_counting(proof: Certificate) -> float:
    """Return the mean width of an audit's intervals of the shares, over Wilson's of its counts."""
    m = proof.n_answers
    counted = [wilson(np.mean(proof.answers == code), m) for code in range(len(proof.classes))]
    return float((proof.class_shares.high - proof.class_shares.low).sum() / np.diff(counted).sum())


def repeated_looks(task: str, seed: int) -> dict[str, float]:
    """Audit labels that are just short of the target in every set, and look after each batch."""
    n, looks = 20_000, LOOKS[task]
    rng = np.random.default_rng(seed)
    is_right = np.diff(np.floor(JUST_SHORT * np.arange(n + 1)), prepend=-1)[:-1] == 0
    tests = NestedTests(np.linspace(0, 0.08, n), TARGET, 0.9)
    samples = (rng.permutation(n)[: looks[-1]] for _ in range(AUDITS_OF_A_SEED))
    certifies = [
        any(len(certified_places(tests, places[:m], is_right[places[:m]])[0]) for m in looks)
        for places in samples
    ]
    return {"audits that certify any row": float(np.mean(certifies))}
