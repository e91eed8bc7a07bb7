"""The 3 × 3 convolution and its pooling, against autograd through torch's own layers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dagefast.ops.devices import only_kernels_threaded
from dagefast.ops.kernels.convolve import convolve


def sample(n, height, width, c, k, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    shapes = (n, height, width, c), (3, 3, c, k)
    return [torch.randn(s, generator=generator, dtype=dtype, requires_grad=True) for s in shapes]


def by_torch(x, weights, pool):
    maps = F.conv2d(x.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1).contiguous(), padding=1)
    return (F.max_pool2d(maps, 2, ceil_mode=True) if pool else maps).permute(0, 2, 3, 1)


def with_gradients(out, inputs):
    grad = torch.arange(out.numel(), dtype=out.dtype).sin().view(out.shape)
    return out, *torch.autograd.grad(out, inputs, grad)


@given(
    n=st.sampled_from([1, 3, 26]),
    height=st.sampled_from([1, 2, 4, 7, 13]),
    width=st.sampled_from([1, 3, 4, 10]),
    c=st.sampled_from([1, 3, 8, 17]),
    k=st.sampled_from([1, 7, 16, 33]),
    pool=st.booleans(),
)
def test_values_and_gradients_are_torchs(backend, n, height, width, c, k, pool):
    inputs = sample(n, height, width, c, k)
    got = with_gradients(convolve(*inputs, pool)[0], inputs)
    torch.testing.assert_close(got, with_gradients(by_torch(*inputs, pool), inputs))


def test_float32_keeps_five_digits(instruction_set):
    x, weights = sample(4, 16, 16, 128, 128, torch.float32)
    want = by_torch(x.double(), weights.double(), True)
    assert (convolve(x, weights, True)[0] - want).abs().max() < 2e-5 * want.abs().max()


def test_images_that_need_no_gradient_leave_that_of_the_weights_as_it_is(backend):
    x, weights = sample(3, 6, 5, 3, 8)
    _, _, want = with_gradients(convolve(x, weights, True)[0], [x, weights])
    _, got = with_gradients(convolve(x.detach(), weights, True)[0], [weights])
    # cuDNN adds in an order that changes from call to call.
    torch.testing.assert_close(got, want, rtol=0, atol=1e-12 if backend == "gpu" else 0)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_pooled_results_depend_neither_on_the_threads_nor_on_the_batch(instruction_set, threads):
    inputs = sample(40, 9, 8, 20, 24, torch.float32)
    with only_kernels_threaded(1):
        want = with_gradients(convolve(*inputs, True)[0], inputs)
    with only_kernels_threaded(threads):
        got = with_gradients(convolve(*inputs, True)[0], inputs)
        assert torch.equal(convolve(inputs[0][7:8], inputs[1], True)[0], want[0][7:8])
    torch.testing.assert_close(got, want, rtol=0, atol=0)
