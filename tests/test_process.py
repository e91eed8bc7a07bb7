"""How the package behaves in a process of its own: imports, forks, and a missing extension."""

import pytest

FIT = """
from dagefast import PGLearn, info
from tests.samples import accuracy, digits
x, truth, y = digits()
def fit(_=None):
    return accuracy(PGLearn(population=2, rounds=1, random_state=0).fit(x, y), truth, y) > 0.8
"""
WITHOUT_EXTENSION = "import sys; sys.modules['_dagefast_cpu'] = None" + FIT


def test_without_the_extension_the_twins_run_with_one_warning(python):
    done = python("-c", WITHOUT_EXTENSION + "print(fit(), info()['cpu'])", DAGEFAST_STRICT="0")
    assert done.stdout == "True reference\n"
    assert done.stderr.count("running on plain PyTorch") == 1


def test_strict_mode_refuses_the_twins(python):
    assert "DAGEFAST_STRICT=1, and dagefast" in python("-c", WITHOUT_EXTENSION + "fit()").stderr


@pytest.mark.parametrize("order", ["faiss, sklearn.cluster, torch", "torch, faiss"])
def test_any_import_order_and_then_a_fork(python, order):
    forks = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(fit, range(2)).get(60))
"""
    assert python("-c", f"import {order}{FIT}fit(){forks}").stdout == "[True, True]\n"


def test_help_needs_no_heavy_import(python):
    done = python("-X", "importtime", "-m", "dagefast", "train", "--help")
    assert "--label COLUMN" in done.stdout
    assert not {"torch", "numpy", "pandas"} & set(done.stderr.split())


def test_a_run_imports_only_what_it_needs(python, tmp_path):
    table = "tests/cli/release/table.csv"
    arguments = table, "--label", "kind", "--out", tmp_path, "--time-limit", "1e-9"
    done = python("-X", "importtime", "-m", "dagefast.train", *arguments)
    assert (tmp_path / "report.html").exists()
    unneeded = "scipy.stats", "scipy.io", "sklearn.feature_extraction", "sklearn.tree"
    unneeded += "openpyxl", "pooch"
    assert not [name for name in done.stderr.split() if name.startswith(unneeded)]


def test_a_command_leaves_the_libraries_and_the_collector_working(python):
    script = """
from dagefast.cli.imports import importing
with importing():
    import sklearn.utils.fixes
import gc, sys
print(gc.isenabled(), "scipy.stats" in sys.modules)
print(sklearn.utils.fixes.scipy.stats.rankdata([5, 3]), "scipy.stats" in sys.modules)
"""
    assert python("-c", script).stdout == "True False\n[2. 1.] True\n"
