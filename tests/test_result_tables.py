"""The benchmark runner, its tasks, and the tables of docs/benchmarks. No benchmark is run."""

import ast
import os
import re
from contextlib import closing
from importlib import import_module
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

from bench import __main__ as command
from bench import tables, tasks, workers
from bench.runner import Run, grid
from bench.suites import SUITES, tables_of
from bench.tables import PAGES, Table

BLOCK = re.compile(r"<!-- table: (\S+) -->\n(.*?)<!-- end of table: \1 -->", re.S)
EXEMPT_TABLE = re.compile(r"<!-- no measured figures -->\n\n(?:\|.*\n)+")
RESULTS = sorted(PAGES.glob("*.md"))


def test_each_block_has_one_table_of_a_suite_and_each_table_has_its_block():
    declared = {
        (page, name): f"python -m bench {suite} {name}"
        for suite, page in SUITES.items()
        if page
        for name in tables_of(suite)
    }
    found = []
    for page in RESULTS:
        for name, content in BLOCK.findall(page.read_text(encoding="utf-8")):
            found.append((page.name, name))
            parts = re.fullmatch(r"\n(?:\|.*\n){3,}\nCommand: `(.+)`\. Machine: .+\.\n\n", content)
            assert parts, f"{name} in {page.name} is not a table above its command and machine"
            assert parts[1] == declared.get(found[-1])
    assert sorted(found) == sorted(declared)


@pytest.mark.parametrize("page", RESULTS, ids=lambda page: page.stem)
def test_no_measured_table_lies_outside_a_block(page):
    outside = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert not re.findall(r"<!--.*table:.*", outside), "a marker lacks its partner"
    for table in EXEMPT_TABLE.findall(outside):
        assert not re.findall(r"\d\.\d|[%±]|\d×|\d (?:m?s|[MG]B)\b", table)
    assert not re.findall(r"^[ |:-]*\|[ :]*-{3}.*", EXEMPT_TABLE.sub("", outside), re.M)


PAGE = """\
# Results ± prose

<!-- table: first -->
old
<!-- end of table: first -->

Between.

<!-- table: first-too -->
another table
<!-- end of table: first-too -->
"""


def example_table(run):
    print("running")
    return Table(["seeds", "note"], [[len(run.seeds(5)), r"\1 ±"]])


@pytest.fixture
def scratch_page(tmp_path, monkeypatch):
    """The page of the suite `fits`, which has the tables "first" and "first-too"."""
    monkeypatch.setattr(tables, "PAGES", tmp_path)
    examples = {"first": example_table, "first-too": example_table}
    monkeypatch.setattr(command, "tables_of", lambda suite: examples)
    page = tmp_path / SUITES["fits"]
    page.write_text(PAGE, encoding="utf-8")
    return page


def bench(arguments):
    return CliRunner().invoke(command.main, arguments)


@pytest.mark.parametrize("options", ["", "--jobs 1"])
def test_write_replaces_only_its_own_block(scratch_page, options):
    table = "| seeds | note |\n| --- | --- |\n| 5 | \\1 ± |"
    source = f"Command: `python -m bench fits first`. Machine: {tables.describe_machine()}."
    for _ in range(2):
        result = bench(f"fits first --write {options}")
        assert result.exit_code == 0
        assert table in result.output
        written = scratch_page.read_text(encoding="utf-8")
        assert written == PAGE.replace("old\n", f"\n{table}\n\n{source}\n\n")


def test_without_write_the_tables_are_only_printed(scratch_page):
    assert bench("fits --seeds 2").output.count("| 2 |") == 2
    assert scratch_page.read_text(encoding="utf-8") == PAGE


def test_tiny_alone_runs_every_suite_and_all_runs_those_with_a_page(scratch_page):
    def suites(arguments):
        return set(re.findall(r"^### (\S+)", bench(arguments).output, re.M))

    assert suites("--tiny") == suites("all --tiny") == set(SUITES)
    assert suites("all") == {suite for suite, page in SUITES.items() if page}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fits --write --seeds 1", "at full size"),
        ("fits --write --first-seed 100", "at full size"),
        ("fits --write --tiny", "at full size"),
        ("quick --write", "quick has no page"),
        ("fits second", "fits has no table second; it has first, first-too"),
        ("fits --against no-such-commit", "no commit no-such-commit"),
        ("", "name a suite"),
    ],
)
def test_a_wrong_call_is_refused_before_it_starts(scratch_page, arguments, message):
    result = bench(arguments)
    assert result.exit_code != 0
    assert message in result.output
    assert "running" not in result.output
    assert scratch_page.read_text(encoding="utf-8") == PAGE


@pytest.mark.parametrize(
    "text",
    [
        "",
        PAGE.replace("<!-- end of table: first -->", ""),
        PAGE * 2,
        "<!-- end of table: first -->\n<!-- table: first -->",
    ],
    ids=["missing", "unclosed", "repeated", "reversed"],
)
def test_a_damaged_block_is_refused_before_the_run(scratch_page, text):
    scratch_page.write_text(text, encoding="utf-8")
    result = bench("fits --write")
    assert result.exit_code == 1
    assert "<!-- table: first -->" in result.output
    assert "running" not in result.output
    assert scratch_page.read_text(encoding="utf-8") == text


def test_the_machine_is_named_by_its_processor_and_cores():
    assert re.match(r"\w.*, \d+ cores?", tables.describe_machine())


PROBE = """\
import os

def measure(name, seed):
    return {{"accuracy": {gain} * len(name) + seed, "seconds": {seconds}}}

def process(seed):
    print("what a case prints is no part of its reply")
    return {{"pid": os.getpid(), "threads": os.environ["OMP_NUM_THREADS"]}}

def fail(seed):
    raise ValueError
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """A module of experiments. The commit "release" has another version of it."""
    (tmp_path / "release/dagefast").mkdir(parents=True)
    (tmp_path / "release/dagefast/__init__.py").touch()
    (tmp_path / "release/bench_probe.py").write_text(PROBE.format(gain=10, seconds=3))
    (tmp_path / "bench_probe.py").write_text(PROBE.format(gain=11, seconds=2))
    monkeypatch.setattr(workers, "COMMITS", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{workers.ROOT}")
    return import_module("bench_probe")


def test_a_commit_runs_its_own_code_and_is_compared_task_by_task(probe):
    with closing(Run(commit="release")) as run:
        runs = run.cases(probe.measure, grid(name=["a", "bbb"], seed=[0, 1]))
        accuracy, seconds = (row[1:] for row in run.take_comparison().rows)
        run.cases(probe.measure, grid(name=["peer"], seed=[0]), compare=False)
        assert run.take_comparison() is None
    assert runs.accuracy.tolist() == [11, 12, 33, 34]
    assert accuracy == ["accuracy", 2, "20.5", "22.5", "+2.000", "+1.000 a", "+3.000 bbb"]
    assert seconds[:5] == ["seconds", 2, "3", "2", "1.50× as fast"]


def test_a_commit_without_its_package_is_refused(probe):
    with pytest.raises(click.ClickException, match="in place of other"):
        workers.Worker(1, "other")


def test_only_a_fresh_case_has_a_process_to_itself(probe):
    with closing(Run(jobs=1)) as run:
        shared, timed, fresh = (
            run.cases(probe.process, grid(seed=[0, 1]), **options)
            for options in ({}, {"timed": True}, {"timed": True, "fresh": True})
        )
    assert [runs.pid.nunique() for runs in (shared, timed, fresh)] == [1, 1, 2]
    assert (set(shared.threads), set(timed.threads)) == ({"1"}, {"2"})


def test_a_case_in_the_log_does_not_run_again(probe, tmp_path):
    pids = []
    for seeds in ([0], [0, 1]):
        with closing(Run(log=tmp_path / "log.jsonl")) as run:
            pids += run.cases(probe.process, grid(seed=seeds)).pid.tolist()
    assert pids[0] == pids[1] != pids[2]


def test_a_case_that_fails_is_named(probe):
    with closing(Run()) as run, pytest.raises(click.ClickException, match=r"fail of .'seed': 7"):
        run.cases(probe.fail, grid(seed=[7]))


def test_a_suite_says_which_data_it_lacks(monkeypatch):
    monkeypatch.delenv("DAGEFAST_DATA", raising=False)
    result = bench("quick")
    assert result.exit_code == 1
    assert "needs corpus/tables in the folder that DAGEFAST_DATA names" in result.output


def test_a_draw_has_the_rows_and_labels_that_the_pages_were_measured_with():
    drawn = tasks.FEW_LABELS["digits"].draw(0)
    assert drawn.truth[:8].tolist() == [9, 2, 9, 0, 5, 9, 5, 5]
    assert np.flatnonzero(drawn.y >= 0).tolist() == [
        156,
        661,
        809,
        811,
        1347,
        1479,
        1504,
        1677,
        1679,
        1761,
    ]


def test_the_tasks_import_only_public_names():
    for node in ast.walk(ast.parse(Path(tasks.__file__).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dagefast"):
            assert node.module in ("dagefast", "dagefast.datasets")
            assert {each.name for each in node.names} <= set(import_module(node.module).__all__)
