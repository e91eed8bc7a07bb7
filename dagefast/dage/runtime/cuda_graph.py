"""A step as a CUDA graph: one launch, in place of hundreds that each pass through Python."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import torch

from dagefast.exceptions import DagefastWarning
from dagefast.ops.runtime import dispatch
from dagefast.ops.runtime.dispatch import is_strict

_WARM_UP_CALLS = 3  # torch's libraries set themselves up, and our kernels run their self-test


class CaptureWarning(DagefastWarning, RuntimeWarning):
    """A step runs without a CUDA graph. Like every fallback of `ops`, it is a RuntimeWarning."""


class CUDAGraphRunner:
    """Runs recurring steps. On a GPU, each is captured after a few calls, and then replayed.

    A step must work on the same tensors each time, and never wait for the device. The runner keeps
    no reference to it.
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
        if self._calls == _WARM_UP_CALLS + 1 and dispatch.runs_no_twin(self._device):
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
