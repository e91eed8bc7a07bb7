"""The GPU's tests, and its times beside its peers' and the host's. It needs no data.

Each part has its own process and time limit, so one that fails or hangs hides no other. The tests
run side by side, and then the timed parts one at a time. Results are written as they come.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import psutil
import torch

from bench.gpu.parts import TIMED, Result, Setting

_PYTEST = sys.executable, "-m", "pytest", "-q", "-W", "default", "-p", "no:cacheprovider"
_ON_THE_GPU = "-k", "(gpu or cupy) and not emulated"


def _sanitized(tool: str) -> tuple[str, ...]:
    """Without torch's cache, each array has an allocation of its own, which the tool can guard."""
    return (
        *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "DAGEFAST_EXAMPLES=10"),
        *("compute-sanitizer", "--tool", tool, "--error-exitcode", "1"),
        *("--kernel-name", "kns=dagefast", "--report-api-errors", "no"),
        *(*_PYTEST, "tests/cuda/test_geometry.py", *_ON_THE_GPU),
    )


TESTS = {
    "operator-tests": (*_PYTEST, "tests/ops", *_ON_THE_GPU),
    "cuda-tests": (*_PYTEST, "tests/cuda", *_ON_THE_GPU),
    "memcheck": _sanitized("memcheck"),
    "racecheck": _sanitized("racecheck"),
}
# With a minute for the build, 8 minutes in all. A timed part may take twice its even share of
# the time that is left.
_MOST_SECONDS, _MOST_SECONDS_OF_TESTS = 420, 150


def _write(out: Path, *cells: str) -> None:
    line = "| " + " | ".join(cells) + " |"
    with (out / "results.md").open("a", encoding="utf-8") as file:
        print(line, file=file)
    print(line, flush=True)


def _run(name: str, command: tuple[str, ...], seconds: float, out: Path) -> bool:
    """A part's own process, whose errors and test report go to its log. True if it passed."""
    log, began = out / f"{name}.log", time.monotonic()
    with log.open("w") as file:
        output = file if name in TESTS else None
        process = psutil.Popen(command, stdout=output, stderr=file)
        try:
            fault = "failed" if process.wait(seconds) else ""
        except psutil.TimeoutExpired:
            fault = "ran out of time"
            for each in (*process.children(recursive=True), process):
                each.kill()
            process.wait()
    if fault or name in TESTS:
        outcome = f"**{fault}**: see {log}" if fault else "passed"
        _write(out, *Result(name, outcome, f"{time.monotonic() - began:.0f} s"))
    return not fault


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*TESTS, *TIMED]))
@click.option("--out", type=click.Path(path_type=Path), default="build/gpu-results")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
@click.option("--tiny", is_flag=True, help="Only check that the timed parts run, in one process.")
@click.option("--in-process", is_flag=True, hidden=True)
def main(parts: tuple[str, ...], out: Path, device: str, tiny: bool, in_process: bool) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise click.ClickException("torch finds no GPU")
    parts = parts or (*(TESTS if device == "cuda" and not tiny else ()), *TIMED)
    if not in_process:
        out.mkdir(parents=True, exist_ok=True)
        (out / "results.md").unlink(missing_ok=True)
        name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
        host = f"a host of {torch.get_num_threads()} cores"
        _write(out, "work", f"dagefast on {name}", f"against peers and {host}", "aim")
        _write(out, *["---"] * len(Result._fields))
    tests, timed = ([name for name in parts if name in kind] for kind in (TESTS, TIMED))
    if in_process or tiny:
        for name in timed:
            for result in TIMED[name](Setting(torch.device(device), tiny)):
                _write(out, *result)
        return
    deadline = time.monotonic() + _MOST_SECONDS
    with ThreadPoolExecutor() as pool:
        passed = list(pool.map(lambda n: _run(n, TESTS[n], _MOST_SECONDS_OF_TESTS, out), tests))
    alone = sys.executable, "-m", "bench.gpu", "--in-process", f"--out={out}", f"--device={device}"
    for at, name in enumerate(timed):
        share = min(2 / (len(timed) - at), 1)
        passed.append(_run(name, (*alone, name), share * max(deadline - time.monotonic(), 0), out))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
