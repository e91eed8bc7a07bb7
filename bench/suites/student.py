"""The student beside its ensemble on new rows, and beside gradient boosting in a service."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dagefast
from bench.measure import best_time, calibration_error, fit, labeler, timed, warm_up
from bench.peers import catboost_model, lightgbm_model
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell
from bench.tasks import Task, corpus, tables
from bench.workers import THREADS

SECONDS = 0.05  # for which a prediction is repeated


def kilobytes(student: Any) -> float:
    """Return the size of the student's model file."""
    with tempfile.TemporaryDirectory() as folder:
        student.save(path := Path(folder, "student.dagefast"))
        return path.stat().st_size / 1000


def on_new_rows(task: Task, seed: int) -> Measures:
    """Score the ensemble and its student on rows that neither has seen, without their edges."""
    (drawn, new), model = task.draw_with_new_rows(seed), labeler(seed)
    fit(drawn, model)
    try:
        seconds, student = timed(model.distill)
    except dagefast.InputError:
        return {"refused": 1}
    measures = {"refused": 0, "seconds": seconds, "kB": kilobytes(student)}
    measures |= {"reported": 100 * student.agreement_, "regret": 100 * student.regret_}
    labels = {}
    for name, each in {"ensemble": model, "student": student}.items():
        proba = each.predict_proba(new.x)
        labels[name] = each.classes_[proba.argmax(axis=1)]
        measures[name] = new.accuracy(labels[name])
        measures[f"{name} ECE"] = 100 * calibration_error(
            proba.max(axis=1), labels[name] == new.truth
        )
    return measures | {"agreement": 100 * np.mean(labels["ensemble"] == labels["student"])}


def accuracy_table(run: Run) -> Table:
    """Average each task's draws, and then summarise the tasks of each kind."""
    chosen = [task for task in corpus() if task.sampling != "published"]
    runs = run.cases(on_new_rows, grid(task=run.tasks(chosen), seed=run.seeds(3)), compare=False)
    tasks = runs.groupby(["kind", "name"], sort=False).mean(numeric_only=True)
    rows = []
    for kind, own in tasks.assign(gap=tasks.student - tasks.ensemble).groupby("kind", sort=False):
        means, refused = own.mean(), runs.refused[runs.kind == kind]
        rows.append(
            [
                kind,
                f"{refused.sum()} of {len(refused)}",
                *(cell(means[name]) for name in ("ensemble", "student")),
                f"{own.gap.min():+.1f}",
                *(cell(means[name]) for name in ("ensemble ECE", "student ECE")),
                *(cell(means[name]) for name in ("reported", "agreement")),
                *(cell(own[name].max(), 0) for name in ("kB", "seconds")),
            ]
        )
    accuracy = ["ensemble", "student", "worst task", "ensemble's ECE", "student's"]
    agreement = ["`agreement_`", "on new rows"]
    return Table(["kind", "refused", *accuracy, *agreement, "most kB", "most seconds"], rows)


def onnx_session(student: Any) -> Any:
    """Open the student in ONNX Runtime, with as many threads as the peers have."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    with tempfile.TemporaryDirectory() as folder:
        student.to_onnx(path := Path(folder, "student.onnx"))
        return onnxruntime.InferenceSession(path, options)


def onnx_inputs(session: Any, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return a table's columns in the types that the session declares."""
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64}
    return {
        each.name: table[[each.name]].to_numpy(types[each.type], na_value=np.nan)
        if each.type in types
        else table[[each.name]].astype("string").to_numpy(object, na_value="")
        for each in session.get_inputs()
    }


def serve(task: Task, seed: int) -> Measures:
    """Time one row and all of a table's rows. Each model gets them in the form that it takes."""
    warm_up()
    drawn, model = task.draw(seed), labeler(seed)
    fitting = fit(drawn, model)["seconds"]
    distilling, student = timed(model.distill)
    measures = {"fit seconds": fitting, "distill seconds": distilling}

    def measure(name: str, predict: Any, one: Any, batch: Any) -> None:
        measures[f"{name}, one row seconds"] = best_time(lambda: predict(one), SECONDS)[0]
        measures[f"{name}, batch seconds"] = best_time(lambda: predict(batch), SECONDS)[0]

    measure("the ensemble", model.predict_proba, drawn.x[:1], drawn.x)
    measure("the student", student.predict_proba, drawn.x[:1], drawn.x)
    labeled = drawn.y >= 0
    for name, make in {"LightGBM": lightgbm_model, "CatBoost": catboost_model}.items():
        peer, table = make(drawn.x)
        peer.fit(table[labeled], drawn.y[labeled])
        # CatBoost takes a list of one row's cells several times as fast as a frame.
        one = table.iloc[0].tolist() if name == "CatBoost" else table[:1]
        measure(name, peer.predict_proba, one, table)
    session = onnx_session(student)  # last, since its idle threads spin
    inputs = onnx_inputs(session, drawn.x[:1]), onnx_inputs(session, drawn.x)
    measure("the student in ONNX Runtime", lambda feed: session.run(None, feed), *inputs)
    return measures


def serving_table(run: Run) -> Table:
    """Tabulate the tables' median times, and the median of their ratios to ONNX Runtime's."""
    cases = grid(task=run.tasks(tables(150)), seed=run.seeds(1))
    runs, rows = run.cases(serve, cases, timed=True, compare=False), []
    ours = "the student in ONNX Runtime"
    making = {"the ensemble": "fit seconds", "the student": "distill seconds"}
    for name in (ours, "the student", "the ensemble", "LightGBM", "CatBoost"):
        row = [name, cell(runs[making[name]].median(), 2) if name in making else ""]
        for size, unit, digits in (("one row", 1e6, 0), ("batch", 1e3, 1)):
            own, base = (runs[f"{each}, {size} seconds"] for each in (name, ours))
            row += [cell(unit * own.median(), digits), cell((own / base).median())]
        rows.append(row)
    times = ["one row, µs", "times as long", "all rows, ms", "times as long"]
    return Table(["model", "made in, seconds", *times], rows)


TABLES = {"accuracy": accuracy_table, "serving": serving_table}
