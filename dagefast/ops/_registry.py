"""Registers an operation with torch's dispatcher."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.ops import _backend

# Library, and not custom_op: a third of the overhead per call, and no slow first call.
_library = torch.library.Library("dagefast", "DEF")

Rule = Callable[..., Any]
_PLAIN = (Tensor, torch.nn.Parameter)


def register(
    schema: str,
    *,
    twin: Rule,
    native: Rule,
    fake: Rule,
    gradient: tuple[Rule, Rule] | None = None,
) -> Rule:
    """Define ``torch.ops.dagefast.<name>`` and return a function that calls it.

    `native` takes the instruction set's kernels before the operator's own arguments.
    `gradient` is autograd's pair (setup_context, backward).
    """
    name = schema.partition("(")[0]

    def in_full_precision(*args: Any) -> Any:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return twin(*args)

    def on_cpu(*args: Any) -> Any:
        kernels = _backend.cpu_kernels()
        return in_full_precision(*args) if kernels is None else native(kernels, *args)

    def elsewhere(*args: Any) -> Any:
        _backend.fall_back("its kernels run on the CPU only")
        return in_full_precision(*args)

    _library.define(schema)
    _library.impl(name, on_cpu, "CPU")
    _library.impl(name, elsewhere, "CompositeExplicitAutograd")
    torch.library.register_fake(f"dagefast::{name}", fake, lib=_library)
    if gradient is not None:
        setup, backward = gradient
        torch.library.register_autograd(
            f"dagefast::{name}", backward, setup_context=setup, lib=_library
        )
    operator = getattr(torch.ops.dagefast, name).default

    def call(*args: Any) -> Any:
        # The dispatcher takes longer than a small kernel, and has nothing to add to this case.
        if not torch.compiler.is_compiling() and _are_plain(args, torch.is_grad_enabled()):
            return on_cpu(*args)
        return operator(*args)

    return call


def _are_plain(args: Iterable[Any], records: bool) -> bool:
    """Whether all tensors are ordinary ones on the CPU, of which autograd records nothing."""
    for arg in args:
        if isinstance(arg, Tensor):
            if type(arg) not in _PLAIN or not arg.is_cpu or (records and arg.requires_grad):
                return False
        elif isinstance(arg, list | tuple) and not _are_plain(arg, records):
            return False
    return True


def view(tensor: Tensor) -> np.ndarray:
    """A CPU tensor as the bindings take it. It is copied only if it is not contiguous."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def views(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(map(view, tensors))


def view_rows(parts: list[Tensor]) -> np.ndarray | tuple[np.ndarray, ...]:
    """The same for `Rows.parts`."""
    return view(parts[0]) if len(parts) == 1 else views(*parts)
