"""Counts, in the emulation, what a GPU would be asked to launch and how often the host waits."""

import ctypes
import gc
import re

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dagefast import AutoLabeler, PGLearn
from dagefast.base import SemiSupervisedClassifier
from dagefast.ops.dispatch import Operation
from tests import tools
from tests.cuda.devices import EmulatedGpu, emulated_launches, emulated_module
from tests.cuda.second_device import DEVICE, SecondDevice, is_remote, tensors_in
from tests.samples import digits

# These read a value, find their result's shape on the device, or check for a failure.
_READING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal"}
_WAITING = re.compile("nonzero|_?unique.*|bincount|masked_select|repeat_interleave|_?linalg_.*")
_FREE = re.compile(r"(new_)?empty.*|_unsafe_view|lift_fresh|_local_scalar_dense")


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and not _FREE.fullmatch(name := function.overloadpacket.__name__):
            self.names.append(name)
        return function(*args, **kwargs or {})


class Counting(SecondDevice):
    """Takes each of torch's operators for one launch."""

    launches = waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        with Operators() as operators:
            result = super().__torch_function__(function, types, args, kwargs)
        given, made = (list(filter(is_remote, tensors_in(each))) for each in (args, result))
        name = getattr(function, "__name__", "")
        if given or made:
            self.launches += len(operators.names)
            by_mask = name == "__getitem__" and any(t.dtype == torch.bool for t in given[1:])
            reads = name in _READING or by_mask or (name in ("to", "cpu") and not made)
            self.waits += reads + sum(bool(_WAITING.fullmatch(each)) for each in operators.names)
        return result


@pytest.mark.filterwarnings("ignore:.*are unreached")
def test_a_small_fit_launches_little_and_seldom_waits(emulated, monkeypatch):
    x, _, y = digits(150, per_class=5)  # the counts hardly depend on the rows
    monkeypatch.setattr(SemiSupervisedClassifier, "device_for", lambda *_: DEVICE)
    before = emulated_launches()
    with Counting() as counted:
        AutoLabeler(n_jobs=1, random_state=0).fit(x, y)
    ours = emulated_launches() - before
    assert 100 < ours < ours + counted.launches < 12_000
    assert 100 < counted.waits < 530


def kernels_by_address():
    path = emulated_module().__file__
    listed = tools.run("nm", "--demangle", "--defined-only", path)
    symbols = [line.split(" ", 2) for line in listed.splitlines()]
    loaded = ctypes.cast(ctypes.CDLL(path).emulated_launches, ctypes.c_void_p).value
    base = loaded - next(int(at, 16) for at, _, name in symbols if name == "emulated_launches")
    is_kernel = re.compile(r"(void )?dagefast::cuda::\w+_kernel[<(].*\)").fullmatch
    return {base + int(at, 16): name for at, _, name in symbols if is_kernel(name)}


def test_the_self_tests_reach_every_kernel():
    kernels, gpu = kernels_by_address(), EmulatedGpu()
    before = {at: emulated_launches(at) for at in kernels}
    for operation in [each for each in gc.get_objects() if type(each) is Operation]:
        assert not operation.has_gpu_kernel or gpu._self_test(operation) == ""
    assert len(kernels) > 50
    assert [name for at, name in kernels.items() if emulated_launches(at) == before[at]] == []


def test_predict_packs_the_fitted_rows_only_once(request):
    x, _, y = digits(150, per_class=5)
    model = PGLearn(population=2, rounds=1, random_state=0).fit(x, y)
    request.getfixturevalue("emulated")
    packing = [at for at, name in kernels_by_address().items() if "PackDenseRows" in name]
    counts = []
    for row in range(3):
        counts.append(sum(map(emulated_launches, packing)))
        model.predict(x[row : row + 1])
    assert counts[0] < counts[1] == counts[2]
