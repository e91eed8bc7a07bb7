"""How far suggested labels go, and how long the labeling page lets a user wait.

The user is simulated, and answers from the data's true labels.
"""

import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from bench.measure import labeler
from bench.runner import Measures, Run, grid
from bench.suites.trust import share_coverage
from bench.tables import Table, cell
from bench.tasks import TEXT_MODEL, Draw, Task, corpus, data_path, label_rows, load
from bench.workers import PYTHON
from dagefast import AutoLabeler

BATCH, BUDGET = 20, 200  # labels between two updates, and in all
COUNTS = np.arange(BATCH, BUDGET + 1, BATCH)
NO_TIME = 1e-9  # as on the page, which learns no graph until the sitting ends
INTERVALS = ("suggested: accuracy", "suggested: shares", "random: accuracy", "random: shares")
WAYS = ("names, suggested", "suggested", "at random")

PAGE_DATA, GIVEN_LABELS = ("bank_marketing", "pendigits", "texts"), 100
SECONDS_BETWEEN_KEYS = 0.7  # a quick user, so that the model is nearly always busy

# From the key's event until the frame that shows another row; and then, of the server, from that
# key until a model that has learned from its answer makes the suggestions.
_WATCH = """
() => {
  window.waits = {row: [], model: []};
  const token = location.search;
  addEventListener("keydown", async (event) => {
    const before = document.body.dataset.row;
    do await new Promise(requestAnimationFrame); while (document.body.dataset.row === before);
    waits.row.push(performance.now() - event.timeStamp);
    const labels = parseInt(document.querySelector("#progress").textContent.replaceAll(",", ""));
    window.pending.push([labels, event.timeStamp]);
  }, true);
  window.pending = [];
  setInterval(async () => {
    const {learned} = await (await fetch(`state${token}`)).json();
    while (pending.length && pending[0][0] <= learned) {
      waits.model.push(performance.now() - pending.shift()[1]);
    }
  }, 25);
}
"""


def suggested_and_random(task: Task, seed: int) -> Measures:
    """Label suggested rows and random ones. Score both on the rows that neither has labeled."""
    drawn = task.draw(seed)
    truth = drawn.truth
    model, passive = (labeler(seed, time_limit=NO_TIME) for _ in range(2))
    first, rows = model.suggest(BUDGET, drawn.x), np.empty(0, np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(truth))
    suggested, at_random = [], []
    for count in COUNTS:
        rows = np.r_[rows, model.suggest(BATCH)] if hasattr(model, "classes_") else first[:count]
        suggested.append(_label(model, drawn, rows))
        if count % (2 * BATCH) == 0:
            at_random.append(_label(passive, drawn, shuffled[:count]))
    rest = np.setdiff1d(np.arange(len(truth)), np.r_[rows, shuffled[:BUDGET]])
    f1 = [f1_score(truth[rest], each[-1][rest], average="macro") for each in (suggested, at_random)]
    return {
        "suggested": [100 * np.mean((each == truth)[rest]) for each in suggested],
        "random": [100 * np.mean((each == truth)[rest]) for each in at_random],
        "f1_lead": 100 * (f1[0] - f1[1]),
        **dict(zip(INTERVALS, _coverage(model, truth) + _coverage(passive, truth), strict=True)),
    }


def _coverage(model: AutoLabeler, truth: np.ndarray) -> tuple[float, float]:
    """Return whether the accuracy's interval holds, and how many of the shares' intervals do."""
    if not hasattr(model, "classes_") or np.isnan(model.accuracy_):
        return 0, 0  # no figure counts as one that is wrong
    rest = np.setdiff1d(np.arange(len(truth)), model.labeled_indices_)
    accuracy = np.mean((model.transduction_ == truth)[rest])
    low, high = model.accuracy_interval_
    return float(low <= accuracy <= high), share_coverage(model.class_shares_, truth)


def _label(model: AutoLabeler, drawn: Draw, rows: np.ndarray) -> np.ndarray:
    """Return all rows' labels from the true ones of `rows`. Of one class, all rows get that."""
    y = label_rows(drawn.truth, rows)
    if len(np.unique(drawn.truth[rows])) < 2:
        return np.full_like(y, drawn.truth[rows[0]])
    if hasattr(model, "classes_"):
        return model.update(y).transduction_
    return model.fit(drawn.x, y, graph=drawn.graph).transduction_


def _compare_curves(runs: pd.DataFrame) -> pd.Series:
    """Average one task's curves over the draws, and compare them."""
    suggested, at_random = (np.mean([*runs[name]], axis=0) for name in ("suggested", "random"))
    return pd.Series(
        {
            "needed": COUNTS[suggested >= at_random[-1]].min(initial=BUDGET + BATCH),
            "mean_lead": np.mean(suggested[1::2] - at_random),
            "lead": suggested[-1] - at_random[-1],
            **runs[["f1_lead", *INTERVALS]].mean(),
        }
    )


def by_kind(run: Run) -> list[tuple[str, pd.DataFrame]]:
    """Return each kind of data with its tasks' results, and then those of all tasks."""
    tasks = [task for task in corpus() if task.labels != 300 and task.sampling != "published"]
    tasks = [task for task in tasks if task.name != "penguins"]  # too few rows would be left
    cases = grid(task=run.tasks(run.some(tasks)), seed=run.seeds(3))
    results = (
        run.cases(suggested_and_random, cases).groupby("name", sort=False).apply(_compare_curves)
    )
    kinds = {task.name: task.kind.partition(",")[0] for task in tasks}
    return [*results.groupby(kinds, sort=False), ("all", results)]


def suggestions_table(run: Run) -> Table:
    """Tabulate the suggested labels' leads over random ones."""
    rows = [
        [
            kind,
            len(own),
            f"{own.needed.median():.0f}" if own.needed.median() <= BUDGET else f"over {BUDGET}",
            f"{own.mean_lead.mean():+.1f}",
            f"{own.lead.mean():+.1f}",
            f"{own.f1_lead.mean():+.1f}",
            f"{own.f1_lead.min():+.1f}, {Path(own.f1_lead.idxmin()).name}",
            int((own.f1_lead < -3).sum()),
        ]
        for kind, own in by_kind(run)
    ]
    leads = ["mean lead", "lead in accuracy", "lead in macro-F1", "least", "over 3 points behind"]
    return Table(["kind", "tasks", "labels needed", *leads], rows)


def intervals_table(run: Run) -> Table:
    """Tabulate how often the intervals hold in the same runs."""
    rows = [
        [kind, *(cell(own[name].mean(), 2) for name in INTERVALS)] for kind, own in by_kind(run)
    ]
    return Table(["kind", *INTERVALS], rows)


def banking77(way: str, seed: int, n: int | None) -> Measures:
    """Label Banking77's test questions, and score those that are left after each batch."""
    table = pd.read_csv(data_path("text/banking77_test.csv")).sample(frac=1, random_state=seed)[:n]
    x, truth, y = table[["text"]], table.category.to_numpy(object), np.full(len(table), None)
    classes = sorted(set(truth)) if "names" in way else None
    model = labeler(seed, classes=classes, embed=TEXT_MODEL, time_limit=NO_TIME)
    accuracies = {"none": 100 * np.mean(model.fit(x, y).transduction_ == truth)} if classes else {}
    for count in COUNTS:
        is_fitted = hasattr(model, "classes_")
        if "suggested" in way:
            rows = model.suggest(BATCH, None if is_fitted else x)
        else:
            rows = np.arange(count)
        y[rows] = truth[rows]
        model = model.update(y) if is_fitted else model.fit(x, y)
        accuracies[str(count)] = 100 * np.mean((model.transduction_ == truth)[pd.isna(y)])
    return accuracies


def names_table(run: Run) -> Table:
    """Tabulate Banking77's accuracy against the number of labels."""
    cases = grid(way=run.some(WAYS), seed=run.seeds(3), n=[run.size(None, 250)])
    runs = run.cases(banking77, cases)
    means = runs.groupby("way", sort=False)[["none", "40", "100", "200"]].mean()
    rows = [[way, *map(cell, row)] for way, row in means.iterrows()]
    return Table(["labels", *means.columns], rows)


def page_data(name: str, n: int) -> pd.DataFrame:
    """Return `n` random rows, of which the first have a label."""
    if name == "texts":
        table = pd.read_csv(data_path("text/banking77_train.csv"))
        x, truth = table[["text"]], table.category.to_numpy()
    else:
        x, truth, _ = load(f"tables/{name}")
    rows = np.random.default_rng(0).permutation(len(x))[:n]
    labels = np.where(np.arange(len(rows)) < GIVEN_LABELS, truth[rows].astype(str), "")
    return x.iloc[rows].assign(label=labels)


def page_waits(name: str, n: int, answers: int) -> Measures:
    """Accept the model's guess many times in Chromium, and time the page's two waits."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page_data(name, n).to_csv(f"{folder}/rows.csv", index=False)
        command = [*PYTHON, "-m", "dagefast", "label", f"{folder}/rows.csv", f"--out={folder}/run"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                (address,) = re.findall(r"http\S+", server.stdout.readline())
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page()
                page.goto(address)
                page.wait_for_selector("#guess button", timeout=120_000)
                page.evaluate(_WATCH)
                for _ in range(answers):
                    page.keyboard.press("Enter")
                    time.sleep(SECONDS_BETWEEN_KEYS)
                while page.evaluate("pending.length"):
                    time.sleep(0.1)
                waits = page.evaluate("waits")
            finally:
                server.terminate()
    return {
        f"{wait}, {summary.__name__} seconds": summary(waits[wait]) / 1000
        for wait in ("row", "model")
        for summary in (np.median, max)
    }


def waits_table(run: Run) -> Table:
    """Tabulate the median and the longest of each wait."""
    cases = grid(name=run.some(PAGE_DATA), n=[run.size(10_000, 400)], answers=[run.size(60, 2)])
    runs = run.cases(page_waits, cases, timed=True).set_index("name").filter(like="seconds")
    rows = [[name, *(cell(value, 0) for value in row)] for name, row in (1000 * runs).iterrows()]
    header = ["rows", "next row, median", "longest", "new suggestions, median", "longest"]
    return Table(header, rows)


TABLES = {
    "suggestions": suggestions_table,
    "intervals": intervals_table,
    "class-names": names_table,
    "page-waits": waits_table,
}
