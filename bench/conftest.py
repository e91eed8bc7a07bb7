"""The regression suite's flag and threads."""

import pytest
import torch

from bench.workers import THREADS


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tiny", action="store_true", help="Only check that the suite runs.")


@pytest.fixture
def tiny(request: pytest.FixtureRequest) -> bool:
    """Return whether to use small inputs, which need no data files."""
    return request.config.getoption("--tiny")


@pytest.fixture(autouse=True)
def fixed_threads() -> None:
    """Give every test the same number of threads."""
    torch.set_num_threads(THREADS)
