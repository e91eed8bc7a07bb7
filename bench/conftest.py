"""The speed suite's flags, and its table."""

import pytest
import torch

from bench.speed import limits
from bench.speed.work import THREADS

_LIBRARIES = {"sklearn": "scikit-learn", "scipy": "SciPy", "training": "torch"}
_REMARKS = {"cosine_knn": " (cosine)"}
_rows: list[dict] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tiny", action="store_true", help="Only check that the suite runs.")
    parser.addoption("--no-peers", action="store_true", help="Time dagefast alone.")


@pytest.fixture
def tiny(request: pytest.FixtureRequest) -> bool:
    return request.config.getoption("--tiny")


@pytest.fixture
def peers(request: pytest.FixtureRequest) -> bool:
    return not request.config.getoption("--no-peers")


@pytest.fixture(autouse=True)
def row_of_the_table(benchmark: object) -> None:
    torch.set_num_threads(THREADS)
    _rows.append(benchmark.extra_info)


def _library(peer: str) -> str:
    library, _, remark = peer.partition(".")
    return _LIBRARIES.get(library, library) + _REMARKS.get(remark, f" ({remark})" * (" " in remark))


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """As Markdown, ready for docs/."""
    write, rows = terminalreporter.write_line, [row for row in _rows if row.get("peers")]
    if not rows:
        return
    write("\n| work | dagefast | fastest peer | other peers | target | share of the limit |")
    write("| --- " * 6 + "|")
    for row in rows:
        by_speed = sorted(row["peers"].items(), key=lambda each: each[1])
        ratios = [
            f"**{seconds / row['ours']:.1f}×** {_library(peer)}" for peer, seconds in by_speed
        ]
        others = ", ".join(ratios[1:]).replace("*", "")
        ratio, (unit, share) = by_speed[0][1] / row["ours"], row["share"] or (None, None)
        cells = [row["name"], _duration(row["ours"]), ratios[0], others]
        cells += [f"{row['target']}×" + ", missed" * (ratio < row["target"])]
        cells += [f"{share:.0%} of {'sgemm' if unit == 'flops' else 'bandwidth'}" if unit else ""]
        write("| " + " | ".join(cells) + " |")
    flops, bandwidth = (limits.per_second(unit) / 1e9 for unit in ("flops", "bytes"))
    write(f"\nOn {THREADS} threads: sgemm {flops:.0f} GFLOP/s, memory {bandwidth:.0f} GB/s.")
