"""The report of what is installed, and of which kernels will run."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from dagefast.ops import devices, dispatch
from dagefast.version import __version__


def info() -> dict[str, Any]:
    """Describe the kernels that are installed, and those that will run.

    Returns
    -------
    dict
        A description that can be written as JSON, with these keys.

        ``cpu``
            The instruction set in use: "avx512", "avx2", "neon" or "baseline", or "reference" for
            plain PyTorch.
        ``cpu_available``
            The instruction sets that this machine can run, the fastest first.
        ``threads``
            The number of threads that a kernel may use.
        ``cuda_built``
            Whether dagefast's CUDA kernels are installed.
        ``cuda_available``
            Whether torch finds a GPU.
        ``cuda``
            The architectures that were built or the reason why none was, the GPUs' names, and the
            state of each CUDA kernel that this process has used.
        ``device``
            The device that ``device="auto"`` takes for large data.
        ``versions``
            The versions of dagefast, Python and the main libraries.

    Examples
    --------
    >>> backend = info()
    >>> backend["cpu"] in backend["cpu_available"]
    True
    """
    libraries = ("torch", "numpy", "scipy", "scikit-learn", "pandas")
    return {
        "cpu": dispatch.instruction_set(),
        "cpu_available": list(dispatch.cpu_runners),
        "threads": devices.kernel_threads(),
        "cuda_built": dispatch.has_cuda_module(),
        "cuda_available": torch.cuda.is_available(),
        "cuda": _describe_cuda(),
        "device": str(dispatch.automatic_device()),
        "versions": {
            "dagefast": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in libraries},
        },
    }


def _describe_cuda() -> dict[str, Any]:
    module, why_missing = dispatch.load("cuda")
    built = {"architectures": module.ARCHITECTURES} if module else {"not_built": why_missing}
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {
        **built,
        "torch_built_for": torch.version.cuda,
        "gpus": [torch.cuda.get_device_name(number) for number in range(count)],
        # Only the kernels that this process has used are listed.
        "kernels": {
            str(device): {name: error or "in use" for name, error in gpu.kernel_errors.items()}
            for device, gpu in dispatch.gpus.items()
        },
    }
