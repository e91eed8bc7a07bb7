import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dagefast import InputError, ops
from dagefast.ops import dispatch
from dagefast.ops.devices import only_kernels_threaded

PAIR = sp.csr_array([[0.0, 2.0], [2.0, 0.0]])

problems = given(
    seed=st.integers(0, 2**16),
    n=st.sampled_from([1, 2, 7, 60, 257]),
    c=st.sampled_from([1, 2, 7, 8, 10, 17, 33, 70]),
    mu=st.sampled_from([0, 0.5, 0.9, 0.99]),
    dtype=st.sampled_from([np.float32, np.float64]),
)


def problem(seed, n, c, dtype=np.float64):
    """A graph with self-loops and lone nodes, and seeds with some empty columns."""
    rng = np.random.default_rng(seed)
    w = rng.random((n, n)) * (rng.random((n, n)) < 2 / n)
    return (w + w.T).astype(dtype), (rng.random((n, c)) < 0.05).astype(dtype)


def normalised(w):
    w = torch.as_tensor(w).double()
    scale = w.sum(1).where(w.sum(1) > 0, torch.inf).rsqrt()
    return scale[:, None] * w * scale


def dense_answer(w, y, mu, iterations=None):
    p, source = normalised(w), (1 - mu) * torch.as_tensor(y).double()
    if iterations is None:
        return torch.linalg.solve(torch.eye(len(p)) - mu * p, source)
    scores = source
    for _ in range(iterations):
        scores = mu * p @ scores + source
    return scores


def test_two_nodes_by_hand(backend):
    assert_allclose(ops.propagate(PAIR, [1.0, 0.0], 0.5), [2 / 3, 1 / 3])
    assert ops.propagate(PAIR, [1.0, 0.0], 0.5, iterations=0).tolist() == [0.5, 0]
    assert_allclose(ops.propagate(PAIR, [1.0, 0.0], 0.5, iterations=2), [0.625, 0.25])


@problems
def test_the_solver_meets_the_closed_form(backend, seed, n, c, mu, dtype):
    w, y = problem(seed, n, c, dtype)
    tol = 1e-5 if dtype == np.float32 else 1e-12
    scores = ops.propagate(sp.csr_array(w), y, mu, tol=tol)
    assert scores.dtype == dtype
    assert_allclose(scores, dense_answer(w, y, mu), atol=10 * tol)
    residual = (1 - mu) * y - scores + mu * normalised(w).numpy() @ scores
    limit = 2 * tol * (1 - mu) * np.linalg.norm(y, axis=0)
    assert (np.linalg.norm(residual, axis=0) <= limit).all()


@pytest.mark.parametrize("iterations", [1, 50])
@problems
def test_power_iterations_meet_the_dense_series(backend, iterations, seed, n, c, mu, dtype):
    w, y = problem(seed, n, c, dtype)
    scores = ops.propagate(sp.csr_array(w), y, mu, iterations)
    rtol = 2e-5 if dtype == np.float32 else 1e-12
    assert_allclose(scores, dense_answer(w, y, mu, iterations), rtol=rtol, atol=1e-30)


@pytest.mark.parametrize("iterations", [None, 0, 1, 5, 64, 65, 150])
@pytest.mark.laborious
def test_gradients_are_those_of_the_dense_computation(backend, iterations):
    w, y = (torch.tensor(a, requires_grad=True) for a in problem(1, 30, 5))
    probe = torch.tensor(np.random.default_rng(0).normal(size=y.shape))
    scores = ops.propagate(w.to_sparse(), y, 0.97, iterations, tol=1e-13)
    got = torch.autograd.grad((scores * probe).sum(), [w, y])
    loss = (dense_answer(w, y, 0.97, iterations) * probe).sum()
    for_w, for_y = torch.autograd.grad(loss, [w, y], materialize_grads=True)
    assert_allclose(got[0], for_w * (w != 0), atol=1e-10)
    assert_allclose(got[1], for_y, atol=1e-10)


@pytest.mark.filterwarnings("ignore:Sparse (CSR tensor support|invariant checks)")
@pytest.mark.parametrize("iterations", [None, 7])
@pytest.mark.laborious
def test_gradients_meet_finite_differences_through_a_torch_csr_matrix(backend, iterations):
    w, y = problem(2, 12, 2)
    w = sp.csr_array(w)

    def scores(values, seeds):
        graph = torch.sparse_csr_tensor(w.indptr, w.indices, values, w.shape)
        return ops.propagate(graph, seeds, 0.8, iterations, tol=1e-14)

    inputs = [torch.tensor(a, requires_grad=True) for a in (w.data, y + 0.1)]
    assert torch.autograd.gradcheck(scores, inputs)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scales_of_the_graph_and_of_each_column_do_not_matter(backend, scale):
    w, y = problem(0, 60, 2, np.float32)
    factors = np.float32([scale, 1])
    scores = ops.propagate(sp.csr_array(w * np.float32(scale)), y * factors, 0.9)
    assert_allclose(scores / factors, dense_answer(w, y, 0.9), atol=1e-5)


def test_any_layout_and_type_gives_the_same_result(backend):
    w, y = problem(0, 60, 3, np.float32)
    want = ops.propagate(sp.csr_array(w), y, 0.9)
    for graph in (sp.coo_matrix(w), sp.lil_array(w), w, torch.tensor(w).to_sparse()):
        assert_array_equal(ops.propagate(graph, y, 0.9), want)
    for seeds in (np.asfortranarray(y), y.astype(int), y > 0, torch.tensor(y).half()):
        got = ops.propagate(sp.csr_array(w), seeds, 0.9)
        assert torch.is_tensor(got) == torch.is_tensor(seeds)
        assert_array_equal(got, want)


def test_a_tolerance_out_of_reach_is_reported(backend):
    w, y = problem(0, 60, 3, np.float32)
    with pytest.warns(RuntimeWarning, match="relative residual"):
        scores = ops.propagate(sp.csr_array(w), y, 0.9, tol=1e-20)
    assert_allclose(scores, dense_answer(w, y, 0.9), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PAIR, [1, 0], 1.0), r"mu must be a number in \[0, 1\)"),
        ((PAIR, [1, 0], np.nan), "mu must be"),
        ((PAIR, [1, 0], 0.5, -1), "iterations must be an integer of at least 0"),
        ((PAIR, [1, 0], 0.5, None, 0), r"tol must be a number in \(0, inf\]"),
        ((PAIR, [1, 0, 0], 0.5), "a row for each of W's 2"),
        ((PAIR, [[0, 0], [0, np.nan]], 0.5), "Y holds NaN at row 1, column 1"),
        ((PAIR * np.inf, [1, 0], 0.5), "W holds infinity at row 0, column 1"),
        ((-PAIR, [1, 0], 0.5), r"negative weight -2 on the edge \(0, 1\)"),
        ((sp.triu(PAIR), [1, 0], 0.5), r"symmetric, but the edge \(0, 1\) weighs 2"),
        ((sp.csr_array((2, 3)), [1, 0], 0.5), "square"),
        ((PAIR, [[1], [0, 1]], 0.5), "inhomogeneous shape"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        ops.propagate(*arguments)


@pytest.mark.parametrize("c", [3, 40])
@pytest.mark.parametrize("iterations", [None, 9])
@pytest.mark.laborious
def test_a_graph_of_many_blocks_is_solved_alike_at_any_thread_count(instruction_set, c, iterations):
    """It is renumbered and swept in stages, with self-loops and edges between the blocks."""
    rng, n, mu = np.random.default_rng(0), 17_001, 0.95
    heads = np.arange(n).repeat(3)
    w = sp.csr_array((rng.random(3 * n), (heads, (heads + rng.geometric(0.01, 3 * n) - 1) % n)))
    w, y = (w + w.T).astype(np.float32), np.float32(rng.random((n, c)) < 0.01)
    results = []
    for threads in (1, 3):
        with only_kernels_threaded(threads):
            results.append(ops.propagate(w, y, mu, iterations))
    assert_array_equal(*results)
    with dispatch.using_instruction_set("reference"):
        assert_allclose(results[0], ops.propagate(w, y, mu, iterations), atol=1e-5)


@pytest.mark.parametrize("mu", [0.5, 0.9999])
def test_the_solver_converges_on_a_path_and_on_a_star(backend, mu):
    """Both are bipartite, so P has the eigenvalue -1, and the star has one very long row."""
    path, star = np.eye(200, k=1), np.zeros((200, 200))
    star[100, :100] = star[100, 101:] = 1
    for w in (path + path.T, star + star.T):
        y = np.eye(200)[:, [0, 100]]
        scores = ops.propagate(sp.csr_array(w), y, mu, tol=1e-10)
        assert_allclose(scores, dense_answer(w, y, mu), atol=1e-8)
