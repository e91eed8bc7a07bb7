"""The tables of docs/benchmarks, and the commands that write them. No benchmark is run."""

import re
from importlib import import_module

import click
import pytest
from click.testing import CliRunner

from bench import tables
from bench.speed import report
from bench.tables import PAGES, Output, Table, TableCommand
from tests.tools import ROOT

BLOCK = re.compile(r"<!-- table: (\S+) -->\n(.*?)<!-- end of table: \1 -->", re.S)
EXEMPT_TABLE = re.compile(r"<!-- no measured figures -->\n\n(?:\|.*\n)+")
each_page = pytest.mark.parametrize("page", sorted(PAGES.glob("*.md")), ids=lambda page: page.stem)


def declared_outputs():
    """Yield the output of each command, after checking that it names that very command."""
    yield report.OUTPUT
    for path in [*(ROOT / "bench").glob("*.py"), *(ROOT / "bench").glob("*/*.py")]:
        if "cls=TableCommand" not in path.read_text(encoding="utf-8"):
            continue
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        main = import_module(module).main
        commands = main.commands if isinstance(main, click.Group) else {"": main}
        for name, command in commands.items():
            if isinstance(command, TableCommand):
                typed = f"python -m {module.removesuffix('.__main__')} {name}"
                assert command.output.command == typed.strip()
                yield command.output


def test_each_block_has_one_command_and_each_command_has_its_blocks():
    declared = [(o.page, name, o.command) for o in declared_outputs() for name in o.blocks]
    found = []
    for page in PAGES.glob("*.md"):
        for name, content in BLOCK.findall(page.read_text(encoding="utf-8")):
            parts = re.fullmatch(r"\n(?:\|.*\n){3,}\nCommand: `(.+)`\. Machine: .+\.\n\n", content)
            assert parts, f"{name} in {page.name} is not a table above its command and machine"
            found.append((page.name, name, parts[1]))
    assert sorted(found) == sorted(declared)


@each_page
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
another command's
<!-- end of table: first-too -->
"""


@pytest.fixture
def scratch_page(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "PAGES", tmp_path)
    page = tmp_path / "page.md"
    page.write_text(PAGE, encoding="utf-8")
    return page


@click.command(cls=TableCommand, output=Output("python -m example", "page.md", ("first",)))
@click.option("--seeds", default=5)
@click.option("--jobs", default=2)
def example(seeds, jobs):
    print("running")
    yield Table("first", ["seeds", "note"], [[seeds, r"\1 ±"]])


@pytest.mark.parametrize("options", ["", "--jobs 1", "--seeds 5"])
def test_write_replaces_only_its_own_block(scratch_page, options):
    table = "| seeds | note |\n| --- | --- |\n| 5 | \\1 ± |"
    source = f"Command: `python -m example`. Machine: {tables.describe_machine()}."
    for _ in range(2):
        result = CliRunner().invoke(example, f"--write {options}")
        assert result.exit_code == 0
        assert table in result.output
        written = scratch_page.read_text(encoding="utf-8")
        assert written == PAGE.replace("old\n", f"\n{table}\n\n{source}\n\n")


def test_without_write_the_table_is_only_printed(scratch_page):
    assert "| 1 |" in CliRunner().invoke(example, "--seeds 1").output
    assert scratch_page.read_text(encoding="utf-8") == PAGE


def test_a_reduced_run_is_refused_before_it_starts(scratch_page):
    result = CliRunner().invoke(example, "--write --seeds 1")
    assert result.exit_code == 2
    assert "leave out --seeds" in result.output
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
    result = CliRunner().invoke(example, "--write")
    assert result.exit_code == 1
    assert "<!-- table: first -->" in result.output
    assert "running" not in result.output
    assert scratch_page.read_text(encoding="utf-8") == text


def test_a_command_cannot_write_the_block_of_another(scratch_page):
    with pytest.raises(ValueError, match="does not declare"):
        example.output.write(Table("first-too", ["a"], [[1]]))
    assert scratch_page.read_text(encoding="utf-8") == PAGE


def test_the_machine_is_named_by_its_processor_and_cores():
    assert re.match(r"\w.*, \d+ cores?", tables.describe_machine())


def test_speed_targets_are_for_the_terminal_only():
    peers = {"faiss": 0.008, "torch": 0.004}
    timings = [report.Timing("main-cases", "knn", 3, 0.002, peers, ("flops", 0.41))]
    cells = ["knn", "2 ms", "**2.0×** torch", "4.0× faiss", "41% of sgemm"]
    assert report.timings_table("main-cases", timings).rows == [cells]
    assert report.timings_table("main-cases", timings, True).rows == [[*cells, "3×, missed"]]
