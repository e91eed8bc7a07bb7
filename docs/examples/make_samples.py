"""Writes the small files that the guides use into a folder: python make_samples.py FOLDER."""

import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from PIL import Image
from sklearn.datasets import dump_svmlight_file, load_digits, load_wine

TOPICS = {
    "card": ("my card", ["was stolen", "has not arrived", "is blocked", "has expired"]),
    "transfer": ("the transfer", ["is still pending", "was sent twice", "bounced", "is late"]),
    "app": ("the app", ["crashes at login", "shows a blank screen", "will not update", "is slow"]),
}
OPENINGS = ("Hello,", "Help please:", "I think", "Since Monday", "Once again")
CLOSINGS = ("Thanks", "Please call me", "What now?", "It is urgent", "Best wishes", "Any news?")
CHANNELS = ("mail", "chat", "phone", "fax")


def write_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    wine, cultivar = load_wine(return_X_y=True, as_frame=True)
    wine.insert(0, "bottle", [f"B{row:03}" for row in wine.index])
    wine["cultivar"] = cultivar.map(dict(enumerate("ABC"))).where(wine.index % 12 == 0)
    wine.to_csv(folder / "wine.csv", index=False)
    wine.to_excel(folder / "wine.xlsx", sheet_name="2024", index=False)
    wine.drop(columns="cultivar").to_csv(folder / "unlabeled.csv", index=False)
    wine[["bottle", "cultivar"]].dropna()[::-1].to_csv(folder / "answers.csv", index=False)
    (folder / "wines").mkdir(exist_ok=True)
    for number, part in wine.groupby(wine.index // 60):
        part.to_parquet(folder / "wines" / f"part-{number}.parquet", index=False)

    x, digit = (array[:150] for array in load_digits(n_class=3, return_X_y=True))
    y = np.where(np.arange(150) < 12, digit, -1)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    np.savez(folder / "digits.npz", x=x, y=y)
    dump_svmlight_file(sp.csr_matrix(x), y, str(folder / "digits.svm"))
    for row in range(30):
        path = folder / "pictures" / ("unlabeled" if y[row] < 0 else f"digit {y[row]}")
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(15 * x[row].reshape(8, 8))).save(path / f"{row}.png")

    questions = [
        (f"{opening} {subject} {fault}", topic if opening == OPENINGS[0] else "")
        for topic, (subject, faults) in TOPICS.items()
        for opening, fault in product(OPENINGS, faults)
    ]
    table = pd.DataFrame(questions, columns=["question", "topic"])
    table.to_csv(folder / "questions.csv", index=False)

    rng, team = np.random.default_rng(0), np.arange(60) % 2
    people = {"name": [f"p{row}" for row in range(60)], "age": rng.integers(20, 60, 60)}
    teams = np.where(np.arange(60) < 8, np.array(["red", "blue"])[team], "")
    pd.DataFrame(people | {"team": teams}).to_csv(folder / "people.csv", index=False)
    pairs = np.argwhere(np.triu(rng.random((60, 60)) < 0.01 + 0.3 * (team == team[:, None]), 1))
    links = pd.DataFrame(np.array(people["name"])[pairs], columns=["source", "target"])
    links.to_csv(folder / "links.csv", index=False)
    write_weeks(folder)
    write_imperfect(folder)


def write_imperfect(folder: Path) -> None:
    """Write the wines with simulated guesses, and with all labels, of which eight are wrong."""
    rng, codes = np.random.default_rng(0), load_wine().target
    wine, names = pd.read_csv(folder / "wine.csv"), np.array(list("ABC"))
    others = (codes + rng.integers(1, 3, len(codes))) % 3
    llm = names[np.where(rng.random(len(codes)) < 0.8, codes, others)].astype(object)
    llm[rng.random(len(codes)) < 0.05] = "Sorry, I cannot tell."
    rule = np.where(wine.proline > 1000, "A", "")
    wine.assign(llm=llm, rule=rule).to_csv(folder / "guessed.csv", index=False)
    given = names[np.where(rng.permutation(len(codes)) < 8, others, codes)]
    wine.assign(cultivar=given).to_csv(folder / "mislabeled.csv", index=False)


def write_weeks(folder: Path) -> None:
    """Write three weekly exports of made-up tickets, which have no identifier and often repeat."""
    rng = np.random.default_rng(0)
    texts = [
        f"{opening} {subject} {fault}. {closing}"
        for subject, faults in TOPICS.values()
        for opening, fault, closing in product(OPENINGS, faults, CLOSINGS)
    ]
    tickets = pd.DataFrame({"text": rng.choice(texts, 700), "channel": rng.choice(CHANNELS, 700)})
    tickets[:400].to_csv(folder / "week1.csv", index=False)
    topics = tickets.text[:20].str.extract(f"(?P<topic>{'|'.join(TOPICS)})")
    topics.to_csv(folder / "topics.csv", index_label="row")
    tickets[:600].sort_values("text", kind="stable").to_csv(folder / "week2.csv", index=False)
    kept = tickets[tickets.channel != "fax"]
    kept.assign(minutes=rng.integers(1, 60, len(kept))).to_csv(folder / "week3.csv", index=False)


def write_cells(folder: Path) -> None:
    """Write made-up raw counts of three types of cells, at depths that differ tenfold."""
    import anndata

    rng, kind = np.random.default_rng(0), np.arange(300) % 3
    profiles = rng.gamma(0.3, size=400) * np.exp(rng.normal(0, 0.7, (3, 400)))
    counts = rng.poisson(profiles[kind] * 10 ** rng.uniform(0, 1, (300, 1)))
    types = np.where(np.arange(300) < 18, np.array(["B", "NK", "T"])[kind], "Unknown")
    columns = {"cell_type": types, "donor": [f"d{row // 3 % 6}" for row in range(300)]}
    # anndata cannot write the strings of pandas 3, so these stay Python's.
    obs = pd.DataFrame(columns, pd.Index([f"cell{i}" for i in range(300)], object), dtype=object)
    genes = pd.DataFrame(index=pd.Index([f"gene{m}" for m in range(400)], object))
    cells = anndata.AnnData(sp.csr_matrix(counts, dtype=np.float32), obs, genes)
    cells.write_h5ad(folder / "cells.h5ad", convert_strings_to_categoricals=False)


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
    if find_spec("anndata"):
        write_cells(Path(sys.argv[1]))
