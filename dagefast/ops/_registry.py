"""Registers an operation with torch's dispatcher."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from dagefast.ops import _backend, _gpu
from dagefast.ops._operation import Operation, Rule, fall_back, run_twin

# Library, and not custom_op: a third of the overhead per call, and no slow first call.
_library = torch.library.Library("dagefast", "DEF")

_PLAIN = (Tensor, torch.nn.Parameter)


def register(
    schema: str,
    *,
    twin: Rule,
    native: Rule,
    fake: Rule,
    gradient: tuple[Rule, Rule] | None = None,
    has_cuda_kernel: bool = True,
) -> Rule:
    """Define ``torch.ops.dagefast.<name>`` and return a function that calls it.

    `gradient` is autograd's pair (setup_context, backward).
    """
    name = schema.partition("(")[0]
    operation = Operation(name, twin, native, has_cuda_kernel)

    def elsewhere(*args: Any) -> Any:
        fall_back("its kernels run on the CPU and on CUDA only")
        return run_twin(operation, args)

    _library.define(schema)
    _library.impl(name, lambda *args: _backend.run(operation, args), "CPU")
    _library.impl(name, lambda *args: _gpu.run(operation, args), "CUDA")
    _library.impl(name, elsewhere, "CompositeExplicitAutograd")
    torch.library.register_fake(f"dagefast::{name}", fake, lib=_library)
    if gradient is not None:
        setup, backward = gradient
        torch.library.register_autograd(
            f"dagefast::{name}", backward, setup_context=setup, lib=_library
        )
    operator = getattr(torch.ops.dagefast, name).default

    recorded = gradient and "[]" not in schema and _recorded(operation, *gradient)

    def call(*args: Any) -> Any:
        # The dispatcher takes longer than a small kernel, and has nothing to add to these cases.
        if not torch.compiler.is_compiling():
            if _are_plain(args, torch.is_grad_enabled()):
                return _backend.run(operation, args)
            if recorded and _are_plain(args, records=False):
                return recorded(*args)
        return operator(*args)

    return call


def _recorded(operation: Operation, setup: Rule, rule: Rule) -> Rule:
    """The operation on the CPU, under autograd. Its arguments must hold no list of tensors."""

    class Recorded(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            output = _backend.run(operation, args)
            setup(ctx, args, output)
            return output

        backward = staticmethod(rule)

    return Recorded.apply


def _are_plain(args: Iterable[Any], records: bool) -> bool:
    """Whether all tensors are ordinary ones on the CPU, of which autograd records nothing."""
    for arg in args:
        if isinstance(arg, Tensor):
            if type(arg) not in _PLAIN or not arg.is_cpu or (records and arg.requires_grad):
                return False
        elif isinstance(arg, list | tuple) and not _are_plain(arg, records):
            return False
    return True
