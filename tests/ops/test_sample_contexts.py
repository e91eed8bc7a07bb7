import numpy as np
import pytest
from scipy.stats import chisquare

from dagefast.dage import sample_contexts

N = 60_000
ANCHOR_LABELS = np.array([0, 0, 1, 1, 1, 2, -1, 0])


def draw(nearest, weights, farthest, label=0, **settings):
    graph = [np.tile(part, (N, 1)) for part in (nearest, weights, np.array(farthest, int))]
    return sample_contexts(graph, np.full(N, label), ANCHOR_LABELS, **{"seed": 0} | settings)


@pytest.mark.parametrize("farthest", [[5, 6], []])
@pytest.mark.parametrize(("r1", "r2"), [(0.5, 0.2), (0.9, 0.7), (0.2, 1), (1, 0)])
@pytest.mark.laborious
def test_frequencies_match_algorithm_1(backend, r1, r2, farthest):
    contexts, signs = draw([3, 1, 4, 0], [0.6, 0.3, 0.1, 0], farthest, r1=r1, r2=r2)
    near = np.array([0, 0.3, 0, 0.6, 0.1, 0, 0, 0])
    far = np.isin(np.arange(8), farthest) if farthest else near == 0
    same, other = ANCHOR_LABELS == 0, ANCHOR_LABELS > 0
    positive = r2 * near + (1 - r2) * same / same.sum()
    negative = r2 * far / far.sum() + (1 - r2) * other / other.sum()
    expected = N * np.r_[r1 * positive, (1 - r1) * negative]
    counts = np.bincount(contexts + 8 * (signs < 0), minlength=16)
    assert signs.all()
    assert not counts[expected == 0].any()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize("settings", [{"r2": 1}, {"r2": 0, "label": -1}, {"r1": 1, "label": 7}])
@pytest.mark.laborious
def test_a_row_without_a_qualifying_anchor_gets_the_sign_0(backend, settings):
    contexts, signs = draw([0], [0.0], [], **settings)
    assert not signs.any()
    assert not contexts.any()


def test_seeds_and_steps_give_independent_draws():
    keys = [{}, {"seed": 1}, {"step": 1}, {"seed": 1, "step": 1}]
    signs = [draw([1], [1.0], [2], **key)[1] for key in keys]
    np.testing.assert_allclose(np.corrcoef(signs), np.eye(4), atol=0.02)
    np.testing.assert_array_equal(draw([1], [1.0], [2])[1], signs[0])
