"""Builds and runs kernel_tests.cpp in the ways that the Python module cannot be run.

Each test skips where a tool is missing, unless DAGEFAST_REQUIRE_TOOLS=1, as in CI.
"""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs x86-64 Linux"
)


def missing(what):
    (pytest.fail if os.environ.get("DAGEFAST_REQUIRE_TOOLS") == "1" else pytest.skip)(
        f"needs {what}"
    )


def need(*tools):
    for tool in tools:
        if shutil.which(tool) is None:
            missing(tool)


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(name, *options):
    need("cmake")
    folder = ROOT / "build" / name
    switches = "-DDAGEFAST_KERNEL_TESTS=ON", "-DDAGEFAST_WERROR=ON"
    run("cmake", "-S", ROOT, "-B", folder, *switches, *options)
    run("cmake", "--build", folder, "--parallel", os.cpu_count())
    return folder / "kernel_tests"


@pytest.fixture(scope="module")
def release():
    return build("release")


def test_under_address_and_undefined_behaviour_sanitizers(tmp_path):
    need("c++")
    (tmp_path / "probe.cpp").write_text("int main() {}")
    probe = "c++ -fsanitize=address,undefined probe.cpp -o probe && ./probe"
    if subprocess.run(probe, shell=True, cwd=tmp_path, capture_output=True).returncode:
        missing("the compiler's sanitizer libraries")
    output = run(build("sanitize", "-DDAGEFAST_SANITIZE=ON"), 40)
    assert "testing baseline" in output
    assert "testing wide" in output


@on_x86_linux
def test_neon_under_qemu():
    need("aarch64-linux-gnu-g++", "qemu-aarch64")
    program = build(
        "aarch64",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
    )
    output = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program, 60, "neon")
    assert "60 passed, 0 failed" in output


@on_x86_linux
def test_a_processor_without_avx_gets_the_baseline(release):
    need("qemu-x86_64")
    output = run("qemu-x86_64", "-cpu", "Nehalem", release, 5)
    assert output.startswith("testing baseline")


@on_x86_linux
@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_the_linker_cannot_pick_another_instruction_sets_code(release, name):
    """Every function that such an object exports must carry its namespace in its mangled name."""
    need("nm")
    (object_file,) = release.parent.glob(f"CMakeFiles/kernels_{name}.dir/**/*.o")
    symbols = run("nm", "--defined-only", object_file).splitlines()
    exported = [line for line in symbols if line.split()[1] in "TW"]
    assert exported
    assert [line for line in exported if f"{len(name)}{name}" not in line] == []


def test_built_with_clang():
    need("clang++")
    assert "testing baseline" in run(build("clang", "-DCMAKE_CXX_COMPILER=clang++"), 30)
