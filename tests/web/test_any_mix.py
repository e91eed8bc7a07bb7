"""Under any mix of a user's actions, every acknowledged answer ends on its own row, once.

The data's rows are drawn from a few dozen, so that many are identical. Identical rows cannot be
told apart, so the answers of each such group are compared as a multiset.
"""

import os
import shutil
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.web.tab import RUN, Tab, labels_for_train, tab

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning"),
]
CLASSES = "low", "mid", "top"
N_DISTINCT = 50


class Project:
    """The data, the page, and what the user has been told is saved."""

    def __init__(self, seed, id_column, monkeypatch):
        self.rng, self.id_column = np.random.default_rng(seed), id_column
        self.monkeypatch, self.stack = monkeypatch, ExitStack()
        self.values = self.rng.normal(np.arange(N_DISTINCT)[:, None] % 3, 0.2, (N_DISTINCT, 2))
        self.rows = self.new_rows(60, start=0)  # (serial number, which of the distinct rows)
        self.n_made, self.deleted, self.n_columns = 60, [], 0
        self.answers = {}  # (group, label) by a number of our own
        self.n_answers = 0
        self.save()
        self.open()
        for row in range(6):
            self.give(self.pages[0], row, CLASSES[row % 3])

    def new_rows(self, count, start):
        return [(start + i, int(self.rng.integers(N_DISTINCT))) for i in range(count)]

    def group(self, row):
        return row[0] if self.id_column == "key" else row[1]

    def save(self):
        distinct = np.array(self.rows)[:, 1]
        table = pd.DataFrame(self.values[distinct], columns=["a", "b"])
        table = table.assign(**{f"new{i}": distinct % (2 + i) for i in range(self.n_columns)})
        if self.id_column:
            table[self.id_column] = [f"k{self.group(row)}" for row in self.rows]
        table.to_csv("rows.csv", index=False, float_format=self.rng.choice([None, "%.9G"]))

    def open(self):
        first = self.stack.enter_context(tab(classes=CLASSES, id_column=self.id_column))
        self.pages, self.shown = [first, Tab(first.sitting, "second")], list(self.rows)
        self.steps = {page.name: [] for page in self.pages}

    def state(self, page):
        state = page.state()
        return page.settled() if state["phase"] == "fitting" else state

    def give(self, page, row, label):
        page.answer(row, label, self.state(page)["phase"])
        self.n_answers += 1
        self.steps[page.name].append(self.n_answers)
        if label:
            self.answers[self.n_answers] = self.group(self.shown[row]), label

    # The actions.

    def answer(self):
        page = self.rng.choice(self.pages)
        for _ in range(self.rng.integers(1, 4)):
            state = self.state(page)
            if state["card"]:
                label = str(self.rng.choice([*CLASSES * 3, ""]))
                self.give(page, state["card"]["row"], label)

    def undo(self):
        page = self.rng.choice(self.pages)
        state = self.state(page)
        if state["lastStep"] and state["phase"] != "done":
            page.undo()
            self.answers.pop(self.steps[page.name].pop(), None)

    def audit(self):
        page = self.pages[0]
        state = self.state(page)
        if state["phase"] != "labeling":
            page.call(str(self.rng.choice(["/finish", "/back", "/extend"])))
        elif sum(each["labels"] > 0 for each in state["classes"]) > 1:
            page.call("/audit")
            assert self.state(page)["problem"] is None

    def restart(self):
        self.stack.close()
        self.open()

    def kill(self):
        """Go on from the files as they were at some moment of an answer that is then lost."""
        page, moments, fsync = self.pages[0], [], os.fsync
        state = page.settled()

        def copy_and_sync(descriptor):
            moments.append(shutil.copytree(RUN, f"killed{len(moments)}"))
            fsync(descriptor)

        if not state["card"]:
            return
        row = state["card"]["row"]
        with page.sitting._lock, self.monkeypatch.context() as patch:
            patch.setattr(os, "fsync", copy_and_sync)
            page.answer(row, "low", state["phase"])
        self.stack.close()
        shutil.rmtree(RUN)
        Path(moment := self.rng.choice(moments)).rename(RUN)
        if moment != moments[0]:  # the answer was on disk, though never acknowledged
            self.n_answers += 1
            self.answers[self.n_answers] = self.group(self.shown[row]), "low"
        for other in moments:
            shutil.rmtree(other, ignore_errors=True)
        self.open()

    def sort(self):
        self.rows = [self.rows[i] for i in self.rng.permutation(len(self.rows))]

    def append(self):
        self.rows += [*self.new_rows(5, self.n_made), *self.deleted[:3]]
        self.n_made, self.deleted = self.n_made + 5, self.deleted[3:]

    def delete(self):
        for _ in range(6):
            self.deleted.append(self.rows.pop(self.rng.integers(len(self.rows))))

    def add_column(self):
        self.n_columns += 1

    def check(self):
        want = Counter(self.answers.values())
        table = pd.read_csv(RUN / "answers.csv").dropna(subset="kind")
        assert Counter(table.kind) == Counter(label for _, label in want.elements())
        labels = labels_for_train(id_column=self.id_column)[0]
        got = Counter((self.group(self.rows[row]), label) for row, label in labels.items())
        assert got <= want
        n_answers = Counter(group for group, _ in want.elements())
        n_rows = Counter(map(self.group, self.rows))
        assert Counter(group for group, _ in got.elements()) == n_answers & n_rows
        if self.rows == self.shown and (state := self.state(self.pages[0]))["phase"] == "labeling":
            assert state["labels"] == got.total()


ON_THE_PAGE = [*["answer"] * 6, "undo", "undo", "audit", "audit", "restart", "restart", "kill"]
ON_THE_DATA = ["sort", "sort", "append", "append", "delete", "add_column"]


@pytest.mark.parametrize("id_column", ["key", "key that repeats", None])
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30))]
)
def test_every_answer_ends_on_its_own_row_once(tmp_path, monkeypatch, seed, id_column):
    monkeypatch.chdir(tmp_path)
    project = Project(seed, id_column, monkeypatch)
    with project.stack:
        for action in project.rng.choice(ON_THE_PAGE + ON_THE_DATA, 45):
            getattr(project, action)()
            if action in ON_THE_DATA:
                project.save()
            project.check()
