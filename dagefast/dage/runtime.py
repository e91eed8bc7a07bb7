"""What a run needs of torch beside the method: seeds, precision, CUDA graphs and ranks."""

import atexit
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dagefast.exceptions import DagefastWarning, InputError
from dagefast.ops.dispatch import is_strict, runs_no_twin
from dagefast.utils.validation import as_input_error

LossFunction = Callable[[], Tensor]
# It is handed the loss at each call: to keep a method of the trainer would close a reference cycle.
GradientFunction = Callable[[LossFunction], tuple[Tensor, ...]]

_MIN_CAPABILITY_FOR_BFLOAT16 = (8, 0)  # Ampere
# Before a step is captured, torch's libraries set themselves up, and our kernels test themselves.
_WARM_UP_CALLS = 3


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and the device, and restore their states afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.cuda.device(device) if gpus else nullcontext():
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the device multiplies matrices of bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _MIN_CAPABILITY_FOR_BFLOAT16
    if device.type != "cpu" or not hasattr(torch.cpu, "get_capabilities"):
        return False
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


class CaptureWarning(DagefastWarning, RuntimeWarning):
    """A step runs without a CUDA graph. Like every fallback of `ops`, it is a RuntimeWarning."""


class CUDAGraphRunner:
    """Runs recurring steps. On a GPU, each is captured after a few calls, and then replayed.

    A replay is one launch, in place of hundreds that each pass through Python. A step must work on
    the same tensors each time, and never wait for the device. The runner keeps no reference to it.
    """

    def __init__(self, device: torch.device, *, enabled: bool = True) -> None:
        self._device = device
        self._enabled = enabled and device.type == "cuda"
        self._steps: dict[str, _CapturedStep] = {}

    def run(self, name: str, step: Callable[[], None]) -> None:
        """Run `step`, which must do the same as every earlier step of this name."""
        if not self._enabled:
            step()
            return
        if name not in self._steps:
            self._steps[name] = _CapturedStep(self._device)
        self._steps[name].run(step)


class _CapturedStep:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._calls = 0
        self._stream = torch.cuda.Stream(device)  # the default stream cannot be captured
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, step: Callable[[], None]) -> None:
        self._calls += 1
        if self._calls == _WARM_UP_CALLS + 1 and runs_no_twin(self._device):
            self._graph = self._capture(step)
        if self._graph is not None:
            self._graph.replay()
        elif self._calls > _WARM_UP_CALLS:
            step()
        else:
            main = torch.cuda.current_stream(self._device)
            self._stream.wait_stream(main)
            with torch.cuda.stream(self._stream):
                step()
            main.wait_stream(self._stream)

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        """A capture runs nothing on the device, so a failure leaves the training state as it is."""
        graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        try:
            with (
                torch.cuda.stream(self._stream),  # restores the caller's, also if the capture fails
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
            ):
                step()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._leave_capture_mode(pool)
            message = "a step could not be recorded as a CUDA graph"
            if is_strict():
                raise RuntimeError(f"DAGEFAST_STRICT=1, and {message}") from error
            message = f"{message}, so training is slower: {error}"
            warnings.warn(message, CaptureWarning, stacklevel=2)
            return None
        return graph

    def _leave_capture_mode(self, pool: tuple[int, int]) -> None:
        """torch 2.11 resets its allocator and its generator only when a capture ends well.

        Until then it frees no cached memory, and the next random draw is an error.
        """
        with suppress(RuntimeError):  # it has been reset already
            torch._C._cuda_endAllocateToPool(self._device.index, pool)
        with torch.cuda.graph(torch.cuda.CUDAGraph(), None, self._stream, "thread_local"):
            torch.zeros(1, device=self._device)  # an empty graph would be warned of


@dataclass(frozen=True)
class Processes:
    """The ranks of torch.distributed's default group, or by default one process that trains alone.

    All ranks keep torch's generator in step, so they draw the same batch, and each takes a shard.
    """

    in_group: bool = False
    rank: int = 0
    size: int = 1

    def shard(self, rows: Tensor) -> Tensor:
        """Return a view of this rank's rows."""
        return rows[self.rank :: self.size]

    def unshard(self, shard: Tensor, n_rows: int) -> Tensor:
        """Join every rank's results for its shard of `n_rows` rows, in the rows' order."""
        if not self.in_group:
            return shard
        whole = shard.new_zeros(n_rows, *shard.shape[1:])
        self.shard(whole).copy_(shard)
        dist.all_reduce(whole)
        return whole

    def average_(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, in place."""
        if self.in_group and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            dist.all_reduce(flat)
            for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(mean.view_as(tensor))

    def all_gather(self, value: Any) -> list[Any]:
        """Return every rank's value, in the order of the ranks."""
        values = [value] * self.size
        if self.in_group:
            dist.all_gather_object(values, value)
        return values

    def gradient_function(self, student: nn.Module, device: torch.device) -> GradientFunction:
        """Return a function from a loss to the student's gradients, averaged over the ranks."""
        parameters = [p for p in student.parameters() if p.requires_grad]
        if not self.in_group:
            return lambda loss: torch.autograd.grad(loss(), parameters, materialize_grads=True)
        wrapped = DistributedDataParallel(_LossModule(student))

        def gradients(loss: LossFunction) -> tuple[Tensor, ...]:
            student.zero_grad()
            with seeded(int(torch.randint(2**62, ())) + self.rank, device):  # its own noise
                wrapped(loss).backward()
            return tuple(p.grad for p in parameters if p.grad is not None)

        return gradients


class _LossModule(nn.Module):
    """DistributedDataParallel wants every parameter used, and used inside `forward`."""

    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        self.student = student

    def forward(self, loss: LossFunction) -> Tensor:
        first_values = torch.stack([p[(0,) * p.ndim] for p in self.student.parameters()])
        return loss() + 0 * first_values.sum()


def local_device(device: torch.device) -> torch.device:
    """Return this rank's device. The ranks on a machine take its GPUs in turn."""
    if device.type != "cuda" or "LOCAL_RANK" not in os.environ:
        return device
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


def backend_for(device: torch.device) -> str:
    """Return NCCL if each rank has a GPU to itself, which NCCL requires, and otherwise Gloo."""
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return "nccl" if device.type == "cuda" and local_ranks <= torch.cuda.device_count() else "gloo"


def join_ranks(device: torch.device) -> Processes:
    """Return the processes that train together. One group serves this process until it ends.

    A group that is made again under torchrun finds the keys of the earlier one, and can hang.
    """
    if not dist.is_initialized():
        if "MASTER_ADDR" not in os.environ:
            raise InputError(
                "distributed=True needs a process group: start the script with torchrun"
            )
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Imported later, this module would keep the group in its default arguments. The group's
        # threads would then outlive `_close_group`, and one that still holds a tensor when Python
        # ends aborts the process.
        import_module("torch.distributed.nn")
        with as_input_error():  # another of torchrun's environment variables may be missing
            dist.init_process_group(backend_for(device))
        atexit.register(_close_group)
    return Processes(in_group=True, rank=dist.get_rank(), size=dist.get_world_size())


def _close_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
