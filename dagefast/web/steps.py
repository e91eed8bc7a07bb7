"""The changes that a user makes to a labeling folder, and how each is taken back."""

from collections.abc import Mapping
from dataclasses import dataclass

from dagefast.web.answers import Changes
from dagefast.web.folder import LabelingFolder


@dataclass(frozen=True)
class Step:
    """What one action has changed."""

    number: int
    before: Changes  # the answers that it replaced
    classes: Mapping[str, str]  # as they were
    renamed: tuple[str, str] | None = None  # a class's old name, and its new one


def answer(folder: LabelingFolder, labels: Mapping[int, str]) -> Step:
    """Give some rows these classes, in place of any earlier answers."""
    step = Step(folder.next_step(), _answers_of(folder, labels), folder.classes)
    folder.change(folder.answers.new(labels, step.number))
    return step


def rename(folder: LabelingFolder, old: str, new: str) -> Step:
    """Give a class another name. If that is a class already, the two are merged.

    The data is never rewritten, so its own labels of the class are overruled by answers. The
    folder remembers the new name, for the labels that later data may bring.
    """
    if new in folder.classes:
        classes = {name: text for name, text in folder.classes.items() if name != old}
    else:
        classes = {new if name == old else name: text for name, text in folder.classes.items()}
    answered = {row: each.label for row, each in folder.answers.by_row.items() if each.label}
    labels = {row: new for row, name in (folder.given | answered).items() if name == old}
    step = Step(folder.next_step(), _answers_of(folder, labels), folder.classes, (old, new))
    folder.progress.renamed[old] = new  # which has no effect while the old name is a class
    folder.save_progress()
    folder.change(folder.answers.new(labels, step.number), classes)
    return step


def undo(folder: LabelingFolder, step: Step) -> list[int]:
    """Put back what a step replaced, and return those rows. What has changed since stays."""
    now = folder.answers.by_row
    before = {r: each for r, each in step.before.items() if r in now and now[r].step == step.number}
    # A label that comes back brings its class, if that has been renamed since.
    names = {each.label if each else folder.given.get(row) for row, each in before.items()}
    classes = dict(folder.classes)
    if step.renamed:
        old, new = step.renamed
        names.add(old)
        in_use = {each.label for each in folder.answers.changed(before).values()}
        if new not in step.classes and new not in in_use:
            classes.pop(new, None)
    earlier = {name: text for name, text in step.classes.items() if name in {*classes, *names}}
    folder.change(before, earlier | classes)
    return list(before)


def _answers_of(folder: LabelingFolder, labels: Mapping[int, str]) -> Changes:
    return {row: folder.answers.by_row.get(row) for row in labels}
