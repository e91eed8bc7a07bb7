"""What holds for every operator: it equals its twin, ignores the thread count, and suits torch."""

import copy
import pkgutil

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from dagefast import InputError, ops
from dagefast.ops import dispatch
from dagefast.ops.devices import only_kernels_threaded
from dagefast.ops.self_test import calls
from tests.tools import ROOT

OPS = torch.ops.dagefast
NAMES = list(calls(0, 5, 2, 2, torch.float32, sparse=False))
FLOAT32_ONLY = (
    "mean_over_leaves",
    "mean_within_leaves",
    "laplacian_kernel",
    "mixture_em",
    "stacking_weights",
    "mlp_logits",
    "train_mlp",
)


def run_all(arguments):
    """Each operator's results or, if it has none, its arguments afterwards."""
    copies = copy.deepcopy(arguments)
    results = {name: getattr(OPS, name)(*given) for name, given in copies.items()}
    return {name: copies[name] if out is None else out for name, out in results.items()}


def test_every_operator_is_covered_here():
    names = torch._C._dispatch_get_all_op_names()
    ours = {name.removeprefix("dagefast::") for name in names if name.startswith("dagefast::")}
    assert ours == set(NAMES)


def test_importing_ops_registers_every_operator(python):
    modules = [module.name for module in pkgutil.iter_modules(ops.kernels.__path__)]
    script = (
        "import sys, torch, dagefast.ops;"
        "print(*sys.modules, *torch._C._dispatch_get_all_op_names())"
    )
    loaded = set(python("-c", script).stdout.split())
    assert {f"dagefast.ops.kernels.{name}" for name in modules} <= loaded
    assert {f"dagefast::{name}" for name in NAMES} <= loaded


@pytest.mark.parametrize("name", NAMES)
def test_has_one_name_in_python_and_in_the_docs(name):
    source = "".join(path.read_text() for path in (ROOT / "dagefast/ops/kernels").glob("*.py"))
    assert f"\n{name} = register(" in source
    assert f"\ndef {name}_twin(" in source
    assert f"`{name}`" in (ROOT / "docs/reference/operators.md").read_text()


@given(
    seed=st.integers(0, 2**16),
    n=st.sampled_from([2, 3, 25, 129, 300]),
    d=st.sampled_from([1, 3, 8, 17, 67]),
    c=st.sampled_from([1, 3, 8, 17, 67]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    sparse=st.booleans(),
)
def test_equals_its_twin(native, seed, n, d, c, dtype, sparse):
    arguments = calls(seed, n, d, c, dtype, sparse=sparse)
    got = run_all(arguments)
    with dispatch.using_instruction_set("reference"):
        want = run_all(arguments)
    for name in NAMES:
        tolerance = 2e-5 if dtype == torch.float32 or name in FLOAT32_ONLY else 1e-12
        torch.testing.assert_close(
            {name: got[name]}, {name: want[name]}, rtol=tolerance, atol=tolerance
        )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_is_bit_identical_at_any_thread_count(instruction_set, dtype, sparse):
    arguments = calls(0, 2100, 37, 41, dtype, sparse=sparse)
    with only_kernels_threaded(1):
        want = run_all(arguments)
    for threads in (2, 3, 7):
        with only_kernels_threaded(threads):
            torch.testing.assert_close(run_all(arguments), want, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*not a leaf Tensor")
@pytest.mark.parametrize("sparse", [False, True])
def test_has_sound_schema_shape_and_gradient_rules(sparse):
    differentiable = {
        "anchor_graph": 0,
        "convolve": 1,
        "sparse_product": 0,
        "knn": 2,
        "edge_distances": 4,
        "normalize_graph": 2,
        "power_iterations": 2,
        "fixed_point": 1,
    }
    for name, arguments in calls(0, 20, 3, 2, torch.float64, sparse=sparse).items():
        checks = ["test_schema", "test_faketensor", "test_autograd_registration"]
        if name in differentiable:
            arguments = list(arguments)
            arguments[differentiable[name]] = (
                arguments[differentiable[name]].clone().requires_grad_()
            )
        outcome = torch.library.opcheck(getattr(OPS, name), tuple(arguments), test_utils=checks)
        assert set(outcome.values()) == {"SUCCESS"}


def test_the_bindings_refuse_what_would_leave_an_array(instruction_set):
    arguments = calls(0, 20, 3, 2, torch.float32, sparse=False)
    x, _, heads, tails, weights = arguments["edge_distances"]
    indptr, columns, w = arguments["normalize_graph"]
    product = arguments["sparse_product"]
    grad, maps, filters, *_ = arguments["convolve_gradient"]
    rows, trees, depth = arguments["tree_leaves"]
    leaves, _, of_leaves = arguments["mean_over_leaves"]
    labeled, classes, *growth = arguments["grow_trees"]
    z, covariance, nodes, *em = arguments["mixture_em"]
    inputs, targets, layers, batches, *schedule = arguments["train_mlp"]
    refined = arguments["refine_neighbours"]
    refused = {
        "candidates holds": lambda: OPS.refine_neighbours(*refined[:2], refined[2] - 9, True, 2),
        "batches holds": lambda: OPS.train_mlp(inputs, targets, layers, batches + 20, *schedule),
        "a layer has the wrong": lambda: OPS.mlp_logits(inputs, [*layers, *layers]),
        "feature holds": lambda: OPS.tree_leaves(rows[:, :1], trees, depth),
        "children holds": lambda: OPS.tree_leaves(rows, [*trees[:3], trees[3] + 7], depth),
        "leaves holds": lambda: OPS.mean_over_leaves(leaves, 2, of_leaves[:9]),
        "must divide": lambda: OPS.mean_over_leaves(leaves, 4, of_leaves),
        "classes must": lambda: OPS.grow_trees(labeled, classes.flip(0), *growth),
        "weights holds": lambda: OPS.grow_trees(labeled, classes, -growth[0], *growth[1:]),
        "nodes holds": lambda: OPS.mixture_em(z, covariance, nodes + 9, *em),
        "weights has the wrong": lambda: OPS.convolve(maps, filters[:, :, 1:], False),
        "x is empty": lambda: OPS.convolve(maps[:0], filters, False),
        "grad has the wrong": lambda: OPS.convolve_gradient(grad, maps, filters, grad, True),
        "out of range": lambda: OPS.edge_distances(x, x, heads, tails + 20, weights),
        "neighbours holds": lambda: OPS.knn_graph(torch.tensor([[1], [-1]])),
        "k is out of range": lambda: OPS.knn(x, [], weights, 20),
        "wrong shape": lambda: OPS.normalize_graph(indptr, columns, w[1:]),
        "wrong type": lambda: OPS.normalize_graph(indptr.int(), columns, w),
        "s or o is": lambda: OPS.anchor_graph(x[0], x[0], 21, 1, 1.0),
        "ids holds": lambda: OPS.sparse_product(*product[:4], product[4] + 20, *product[5:]),
        "columns holds": lambda: OPS.sparse_product(product[0][:1], *product[1:]),
        "must ascend": lambda: OPS.normalize_graph(indptr.flip(0), columns, w),
    }
    for message, call in refused.items():
        with pytest.raises(ValueError, match=message) as caught:
            call()
        assert not isinstance(caught.value, InputError)  # the callers are ours, and check first


def test_the_public_functions_report_a_malformed_sparse_matrix_as_bad_input(instruction_set):
    malformed = sp.csr_array((np.ones(2), [0, 5], [0, 1, 2]), shape=(2, 2))
    with pytest.raises(InputError, match="malformed sparse matrix: indices must be < 2"):
        ops.knn(malformed, 1)
    with pytest.raises(InputError, match="malformed sparse matrix: indices must be < 2"):
        ops.propagate(malformed, [1, 0], 0.5)
