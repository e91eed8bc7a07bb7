"""Distills a run's model, and writes the student as a model file or as ONNX."""

from contextlib import suppress
from pathlib import Path

from dagefast.auto.student import Student
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.loading import load
from dagefast.utils.system import replacing

_ONNX = ".onnx"


def export(run: Path, out: Path, callbacks: Callbacks = SILENT) -> Student:
    """Write the student of `run`, a run's folder or a model file, in the format of `out`'s suffix.

    A file in that place is set aside first, unless it is a student too.
    """
    suffixes = Path(run_folder.MODEL).suffix, _ONNX
    if out.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, which chooses the format")
    run_folder.refuse_to_overwrite([out], [run, run / run_folder.MODEL])
    if out.name == run_folder.MODEL and (out.parent / run_folder.RECORD).exists():
        raise InputError(f"{out} belongs to a run: choose another --out")
    model = load(run)
    if not hasattr(model, "distill"):
        raise InputError(f"{run} is not of the default --method, which alone can be exported")
    with callbacks.progress("Distilling") as progress:
        student = model.distill(progress=progress)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        (student.to_onnx if out.suffix.lower() == _ONNX else student.save)(draft)
        if out.exists() and not _holds_student(out):
            callbacks.note(run_folder.set_aside(out))
    return student


def _holds_student(path: Path) -> bool:
    if path.suffix.lower() == _ONNX:
        from dagefast.model.onnx_graph import is_own  # which needs the extra

        return is_own(path)
    with suppress(InputError):
        return hasattr(load(path), "agreement_")
    return False
