"""A run's folder: locked by one run at a time, and with its files replaced together or not at all.

A run writes into a hidden staging folder, and renames that once it is complete. That commits the
run: its files are then moved up, by the run or, after a kill, by the next command on the folder.
A file that no run wrote as it stands is copied aside first.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dagefast.exceptions import InputError
from dagefast.utils.system import replacing

PREDICTIONS = "predictions.csv"
PARTS = "predictions"  # a folder in its place, where the data was read in parts
WORKBOOK = "predictions.xlsx"
ANNDATA = "predictions.h5ad"
ISSUES = "label_issues.csv"
MODEL = "model.dagefast"
REPORT = "report.html"
RECORD = "run.json"
RESULTS = PREDICTIONS, WORKBOOK, ANNDATA, ISSUES, MODEL, REPORT, RECORD  # in the order of moving up
LABELING = "labeling.json"  # the labeling page's own record
CHECKPOINT = "checkpoint.safetensors"
LOGS = "tensorboard"

_OWN_TABLE = re.compile(
    r"(predictions|label_issues|answers|audit|classes|run|labeling)(\.edited-\d+)?\.(csv|xlsx|txt|json)"
)
_LOCK = ".dagefast.lock"
_STAGING = ".dagefast-draft"
_COMPLETE = ".dagefast-complete"
_REPLACED = ".dagefast-replaced"
_RELEASED_COMPLETE = ".complete"  # which may as well be a folder of the user's


def refuse_to_replace_parts(folder: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if an input lies in the folder's predictions, which a run would replace."""
    for source in inputs:
        if source.resolve().is_relative_to((folder / PARTS).resolve()):
            raise InputError(f"{PARTS} would overwrite the input, {source}: choose another --out")


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise InputError if an output is one of the inputs, a folder or a device."""
    existing = [path for path in inputs if path.exists()]
    for output in outputs:
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is a folder or a device: choose another --out")
        for source in existing:
            if output.exists() and output.samefile(source):
                raise InputError(
                    f"{output.name} would overwrite the input, {source}: choose another --out"
                )


@contextmanager
def holding(folder: Path, name: str, refusal: str) -> Iterator[None]:
    """Create the folder, and take a lock in it, which the system frees however the process ends."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, but {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / name, timeout=0.5).acquire()
    except Timeout:
        raise InputError(refusal) from None
    with held:
        yield


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder for one run, and finish the moves of any that was killed."""
    with holding(folder, _LOCK, f"another run is writing to {folder}: choose another --out"):
        _move_up(folder)
        yield


@contextmanager
def staging(folder: Path, record: Mapping[str, Any]) -> Iterator[Path]:
    """Yield an empty folder whose files replace the locked folder's, if the block succeeds.

    `record` is written after the block as run.json, with the files' checksums under "sha256".
    """
    draft = folder / _STAGING
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
        checksums = {path.name: checksum(path) for path in sorted(draft.iterdir())}
        text = json.dumps(
            {**record, "sha256": checksums}, indent=2, ensure_ascii=False, default=str
        )
        (draft / RECORD).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
        for path in filter(Path.is_file, draft.iterdir()):  # a part is synced as it is written
            with path.open("rb") as written:
                os.fsync(written.fileno())
        draft.replace(folder / _COMPLETE)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _move_up(folder)
        except KeyboardInterrupt:
            _move_up(folder)
            raise


def set_aside(path: Path) -> str:
    """Copy a file or a folder that is about to be replaced to a free name, and return a note."""
    names = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    if path.is_dir():
        shutil.copytree(path, copy, symlinks=True)
    else:
        with replacing(copy) as draft:
            shutil.copy2(path, draft)
    return f"{path} was not as dagefast writes it, and is kept as {copy}"


def keep_edits(folder: Path, writes_parts: bool = False) -> list[str]:
    """Set aside all that stands in the results' places but an earlier run's, and return notes."""
    paths = [folder / name for name in RESULTS if (folder / name).is_file()]
    if (writes_parts or has_parts(folder)) and (folder / PARTS).exists():
        paths.append(folder / PARTS)
    return [
        set_aside(path)
        for path in paths
        if not (_has_record(folder) if path.name == RECORD else is_as_written(path))
    ]


def has_parts(folder: Path) -> bool:
    """Return whether the folder's run has written its predictions as parts."""
    return _has_record(folder) and PARTS in read_record(folder)["sha256"]


def predictions_in(folder: Path) -> Path:
    """Return the file or the folder that holds the run's predictions."""
    return folder / (PARTS if has_parts(folder) else PREDICTIONS)


def is_as_written(path: Path) -> bool:
    """Return whether a run's file still has the checksum that run.json gives."""
    try:
        return bool(checksum(path) == read_record(path.parent)["sha256"][path.name])
    except (InputError, KeyError, OSError, TypeError):
        return False


def find_model(path: Path) -> Path:
    """Return the model file in a run's folder, or `path` itself if it is no folder."""
    if _committed(path):
        with suppress(InputError), locked(path):
            pass  # taking the lock finishes the moves of a run that was killed
    if path.is_dir() and not (path / MODEL).is_file():
        raise InputError(f"{path} holds no {MODEL}: it must be the --out of `dagefast train`")
    return path / MODEL if path.is_dir() else path


def is_run(path: Path) -> bool:
    """Return whether this is the folder of a finished run."""
    return (path / MODEL).exists() or _committed(path) is not None


def is_own(file: Path) -> bool:
    """Return whether a file among the user's data is one that a run or the page has written."""
    records = (file.with_name(name) for name in (RECORD, LABELING))
    return bool(_OWN_TABLE.fullmatch(file.name)) and any(map(Path.exists, records))


def read_record(folder: Path) -> Any:
    """Return the content of the folder's run.json."""
    try:
        return json.loads((folder / RECORD).read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{folder / RECORD} is damaged: {error}") from None


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file, or of a folder's names and checksums, in hexadecimal."""
    if path.is_dir():
        lines = (f"{checksum(each)}  {each.name}\n" for each in sorted(path.iterdir()))
        return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_record(folder: Path) -> bool:
    """Return whether a run wrote the folder's run.json."""
    try:
        return MODEL in read_record(folder)["sha256"]
    except (InputError, KeyError, OSError, TypeError):
        return False


def _committed(folder: Path) -> Path | None:
    """Return the hidden folder of a complete run, if its files are yet to be moved up."""
    hidden = (folder / name for name in (_COMPLETE, _RELEASED_COMPLETE))
    return next(filter(_has_record, hidden), None)  # the record moves last


def _move_up(folder: Path) -> None:
    while complete := _committed(folder):
        names = set(read_record(complete)["sha256"])
        for name in {PREDICTIONS, WORKBOOK, ANNDATA, ISSUES} - names:
            (folder / name).unlink(missing_ok=True)
        if (complete / PARTS).exists() or (PARTS not in names and has_parts(folder)):
            with suppress(FileNotFoundError):
                (folder / PARTS).rename(complete / _REPLACED)
        for name in (PARTS, *RESULTS):
            if (complete / name).exists():
                (complete / name).replace(folder / name)
        shutil.rmtree(complete / _REPLACED, ignore_errors=True)
        with suppress(OSError):
            complete.rmdir()
    shutil.rmtree(folder / _COMPLETE, ignore_errors=True)
