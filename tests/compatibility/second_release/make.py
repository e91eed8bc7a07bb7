"""Writes the files beside it, which record what users stored with the release at commit 5ab84d9.

They must not be written again by later code. To check them, run this with that commit on the path.
"""

import contextlib
import json
import pickle
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

from dagefast import DAGE, AutoLabeler

HERE = Path(__file__).parent
N_ROWS = 120
TRUTH = np.array(["a", "b"])[np.arange(N_ROWS) % 2]
X = np.random.default_rng(0).normal(np.arange(N_ROWS)[:, None] % 2, 0.3, (N_ROWS, 2)).round(3)
Y = np.where(np.arange(N_ROWS) < 10, TRUTH, "")
# All values are equal, so that their digest after scaling is the same on every processor.
WORDS = sp.csr_array(np.tile(np.eye(64), 4))

# The data of each labeling folder, its --id, and its answers before and in an audit.
SITTINGS = {
    "with-id": ("table.csv", "name", 12, 8),
    "with-id-row": ("numbered.csv", "row", 12, 0),
    "without-id": ("table.csv", None, 12, 8),
    "array": ("x.npy", None, 12, 0),
}
AUDIT_ROWS = 50


def fit_dage(checkpoint, progress=None, **changes):
    """Start or resume the run."""
    model = DAGE(steps=12, batch_size=16, anchors=8, checkpoint=checkpoint, resume=True, **changes)
    model.set_params(device="cpu", n_jobs=1, random_state=0)
    return model.fit(WORDS, Y[:64], progress=progress)


def write_data():
    names = [f"r{row}" for row in range(N_ROWS)]
    table = pd.DataFrame({"name": names, "width": X[:, 0], "height": X[:, 1]})
    table.to_csv("table.csv", index=False)
    table.assign(kind=Y).to_csv("labeled.csv", index=False)
    table.drop(columns="name").assign(row=range(1, N_ROWS + 1)).to_csv("numbered.csv", index=False)
    np.save("x.npy", X)


def write_audited_run():
    from dagefast.cli import main

    def dagefast(command):
        main(command.split(), standalone_mode=False)

    dagefast("train labeled.csv --label kind --id name --device cpu --out run")
    with Path("check.csv").open("w") as file, contextlib.redirect_stdout(file):
        dagefast("audit run -n 60")
    check = pd.read_csv("check.csv")
    check.assign(kind=TRUTH[check.row]).to_csv("check.csv", index=False)
    dagefast("audit run --answers check.csv --target 0.9")
    dagefast("predict run table.csv --out new.csv")


def write_labeling_folder(folder, data, id_column, n_answers, n_audited):
    from dagefast.io.options import ReadOptions
    from dagefast.jobs.config import TrainConfig
    from dagefast.web.auditing import Guarantee
    from dagefast.web.sitting import opened

    config = TrainConfig(data, Path(folder), ReadOptions("kind", id_column=id_column))
    with opened(config, Guarantee(AUDIT_ROWS)) as sitting:
        for name in ("a", "b", "unused"):
            sitting.add_class(name)
        for row in range(0, 5 * n_answers, 5):
            sitting.answer({row: str(TRUTH[row])}, "labeling")
        sitting.answer({1: ""}, "labeling")
        while sitting.state()["isUpdating"]:
            time.sleep(0.1)
        if n_audited:
            sitting.start_audit()
            while sitting.state()["phase"] == "fitting":
                time.sleep(0.1)
        for _ in range(n_audited):
            row = sitting.state()["card"]["row"]
            sitting.answer({row: str(TRUTH[row])}, "auditing")
    Path(folder, "report.html").unlink(missing_ok=True)  # it is large, and run/ has one


def write_misread_folders():
    """That release took a survey's second header for a row, and a merged cell for one row's."""
    header, rows = Path("table.csv").read_text().split("\n", 1)
    Path("survey.csv").write_text(f"{header}\nResponse,Response,Response\n{rows}")
    with pd.ExcelWriter("merged.xlsx") as book:
        pd.read_csv("table.csv").assign(plot="north").to_excel(book, sheet_name="s", index=False)
        book.sheets["s"].merge_cells(f"D2:D{N_ROWS + 1}")
    for data in ("survey.csv", "merged.xlsx"):
        write_labeling_folder(Path(data).stem, data, None, 12, 0)


def write_checkpoint():
    fit_dage(Path("checkpoint.safetensors"), time_limit=1e-9)
    with tempfile.TemporaryDirectory() as scratch:
        proba = fit_dage(shutil.copy("checkpoint.safetensors", scratch)).predict_proba(WORDS[:12])
    Path("checkpoint.json").write_text(json.dumps(proba.tolist()) + "\n")


def write_pickle():
    model = AutoLabeler(estimators={"mine": LogisticRegression()}, random_state=0).fit(X, Y)
    outputs = model.predict_proba(X[:12] + 0.1), model.transduction_, model.weights_
    Path("estimators.pickle").write_bytes(pickle.dumps((model, *outputs)))


def write_all():
    write_data()
    write_audited_run()
    for folder, settings in SITTINGS.items():
        write_labeling_folder(folder, *settings)
    write_misread_folders()
    write_checkpoint()
    write_pickle()
    for path in Path().glob("*/run.json"):
        record = json.loads(path.read_text()) | {"image_folders": ["."]}  # not this machine's path
        path.write_text(json.dumps(record, indent=2) + "\n")
    for path in Path().glob("*/.*lock"):
        path.unlink()


if __name__ == "__main__":
    with contextlib.chdir(HERE):
        write_all()
