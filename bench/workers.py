"""The processes in which cases run, with this checkout's dagefast or with another commit's."""

import io
import os
import pickle
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

ROOT = Path(__file__).resolve().parents[1]
COMMITS = ROOT / "build" / "commits"
THREADS = 2  # of all work that is timed

# These keep an editable install and the working directory from coming before a commit's package.
_ISOLATING_FLAGS = ("-S", "-P")
PYTHON = (sys.executable, *(_ISOLATING_FLAGS if sys.flags.no_site else ()))  # with this dagefast


def install(revision: str) -> str:
    """Build a commit's package with its CPU module, unless that is done. Return its hash."""
    find = ["git", "rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.run(find, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    if not commit:
        raise click.ClickException(f"this clone has no commit {revision}")
    if not (COMMITS / commit).exists():
        draft = COMMITS / f"{commit}.draft"  # so that an interrupted build is not taken for whole
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(source, filter="data")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
            options = ["--target", draft, "-Ccmake.define.DAGEFAST_CUDA=OFF"]
            subprocess.run([*pip, *options, source], check=True)
        draft.rename(COMMITS / commit)
    return commit


class Worker:
    """A new process that calls functions, each of its thread pools limited to `threads`."""

    def __init__(self, threads: int, commit: str | None = None) -> None:
        python = PYTHON
        variables = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        if commit:
            python = sys.executable, *_ISOLATING_FLAGS
            paths = COMMITS / commit, ROOT, sysconfig.get_path("purelib")
            variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        self._process = subprocess.Popen(
            [*python, "-c", "from bench.workers import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        if commit and not (package := self.call(package_file)).is_relative_to(COMMITS / commit):
            self.close()
            raise click.ClickException(f"{package} would run in place of {commit}")

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Return the result of a module's function. Any error is printed, and ends the process."""
        self._process.stdin.write(pickle.dumps((function, arguments, keywords)))
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            call, status = f"{function.__name__} of {keywords}", self._process.returncode
            raise click.ClickException(f"{call} ended its worker with status {status}") from None

    def close(self) -> None:
        """Let the process end, and wait for it."""
        if not self._process.stdin.closed:
            self._process.communicate()


def package_file() -> Path:
    """Return where this process would import dagefast from."""
    return Path(find_spec("dagefast").origin)


def serve() -> None:
    """Answer a `Worker`'s calls until it closes. What they print goes to the standard error."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek():
        function, arguments, keywords = pickle.load(sys.stdin.buffer)
        replies.write(pickle.dumps(function(*arguments, **keywords)))
        replies.flush()
