"""The waits of the labeling page, in Chromium, with `dagefast label` as a user starts it."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bench import corpus
from bench.data import data_path
from bench.readers import make_table

ROWS, GIVEN_LABELS, ANSWERS = 10_000, 100, 60
MILLION, EARLIER_ANSWERS = "a million", 2000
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
  }, 100);
}
"""


def _table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if name == MILLION:
        x = make_table(1_000_000, 11).drop(columns=["label", "seen"])
        return x, np.where(x.x0 + x.x1 > 0, "a", "b")
    if name == "texts":
        table = pd.read_csv(data_path("text/banking77_train.csv"))
        x, truth = table[["text"]], table.category.to_numpy()
    else:
        x, truth, _ = corpus.load(f"tables/{name}")
    rows = np.random.default_rng(0).permutation(len(x))[:ROWS]
    return x.iloc[rows], truth[rows].astype(str)


def waits(name: str) -> dict[str, list[float]]:
    """Accept the model's guess many times, and return the milliseconds of each wait."""
    from playwright.sync_api import sync_playwright

    x, truth = _table(name)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        labels = np.where(np.arange(len(x)) < GIVEN_LABELS, truth, "")
        x.assign(label=labels).to_csv(path := Path(folder, "rows.csv"), index=False)
        if name == MILLION:
            Path(folder, "run").mkdir()
            earlier = x.assign(label=truth, labeling_step=1, row_copy=0, row_columns=x.shape[1])[
                -EARLIER_ANSWERS:
            ]
            earlier.to_csv(Path(folder, "run/answers.csv"), index=False)
        command = [sys.executable, "-m", "dagefast", "label", path, "--out", Path(folder, "run")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                (address,) = re.findall(r"http\S+", server.stdout.readline())
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page()
                page.goto(address)
                page.wait_for_selector("#guess button", timeout=120_000)
                page.evaluate(_WATCH)
                for _ in range(ANSWERS):
                    page.keyboard.press("Enter")
                    time.sleep(SECONDS_BETWEEN_KEYS)
                while page.evaluate("pending.length"):
                    time.sleep(0.1)
                return dict(page.evaluate("waits"))
            finally:
                server.terminate()
