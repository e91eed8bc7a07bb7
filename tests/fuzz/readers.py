"""A text file of the bytes, read as `train` and then as `predict` read it.

The first byte chooses its format or its role: data, labels or edges.
"""

import json

from dagefast.io.edges import read_edges
from dagefast.io.formats import (  # noqa: F401 (a reader is otherwise imported too late)
    delimited,
    json_lines,
    matrices,
    typed,
)
from dagefast.io.keys import RowKeys
from tests.io.reading import birds, read, read_new, write

NAMES = ("t.csv", "t.tsv", "t.jsonl", "t.arff", "t.svm", "t.mtx", "labels.txt", "edges.txt")
TABLE = birds(6).assign(
    day=["13/02/2024", "1 Mar 2024", "2024-03", "12:30 pm", "2024-01-02T03:04+01:00", "NA"],
    cost=["$1,200.50", "51k", "(3)", "1.234,5", "7 m2", ""],
    vector=["[1, 2]", "(3, 4)", "[5 6]", "[np.float32(1), 2]", "", "1,2"],
    text=['a "b" c', "b c\nd", "c d", "é a", "a b", "d a"],
)


def seeds():
    choice = {"from_name": "kind", "value": {"choices": ["a"]}}
    task = {"data": {"x": 1}, "annotations": [{"result": [choice]}]}
    lists = TABLE.assign(kind=[["a"], {"b": 1}, [], None, {"choices": ["a"]}, "b"], answer="accept")
    columns = [TABLE[[name, "kind"]] for name in ("day", "cost", "vector")]
    texts = [
        *((0, frame.to_csv(index=False)) for frame in (TABLE, lists, *columns)),
        *((0, "x;kind\n" + "".join(f'"{cell}";{k}\n' for k in "ab")) for cell in TABLE.day),
        *((0, "x;kind\n" + "".join(f'"{cell}";{k}\n' for k in "ab")) for cell in TABLE.cost),
        (0, "Title\n\nx;y;kind\nmm;g;\n1,5;2;a\n2;3;b\n4;5;\nTotal;7;\n"),
        *((1, TABLE.to_csv(sep=sep, index_label=False)) for sep in "\t "),
        *((2, lists.to_json(orient=orient)) for orient in ("records", "columns", "split", "table")),
        (2, json.dumps([task, task])),
        (3, "@relation r\n@attribute x real\n@attribute kind {a,b}\n@data\n1,a\n{0 2,1 b}\n3,?\n"),
        (4, "1 1:2 3:4\n2 2:1\n-1 1:1\n"),
        (5, "%%MatrixMarket matrix coordinate real general\n6 2 2\n1 1 2\n2 2 3\n"),
        (6, "kind\na\nb\n\n\na\n1.0\n"),
        (6, "row,kind\n0,a\n3,b\n"),
        (6, "row,bill,kind,labeling_step,row_copy\n0,55.50,a,1,0\n,1/2/24,b,2,\n"),
        (7, "0 1 {'weight': 2}\n1 2 {}\n"),
        (7, "0,1,2,3,4\n1,2,3,4,5\n"),
        (7, "source,target,weight\n0,1,2\n1,2,0.5\n"),
        (7, "# edges\n0 1\n1 2\n"),
    ]
    return [bytes([role]) + text.encode() for role, text in texts]


def run(data, folder):
    name = NAMES[data[0] % len(NAMES)] if data else NAMES[0]
    path = write(folder / name, data[1:])
    if name == "edges.txt":
        read_edges(path, RowKeys(birds(6)), [])
    elif name == "labels.txt":
        read(write(folder / "birds.csv", birds(6).to_csv(index=False)), labels=(path,))
    elif name == "t.mtx":
        read(path, labels=(write(folder / "y.txt", "a\nb\n" * 3),))
    else:
        got = read(path, None if name == "t.svm" else "kind")
        assert len(got.x) == len(got.cells) == len(got.labels)
        assert read_new(path, got.encoder)[0].shape[1:] == got.x.shape[1:]
