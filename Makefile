# Each target first creates the environment, and rebuilds the kernels if their source changed.
PYTHON ?= python3
VENV ?= .venv
OWN_PATH := $(PATH)
export PATH := $(abspath $(VENV))/bin:$(PATH)

INSTALL := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
GPU_TESTS := $(PYTHON) -m pytest -q -W default
KERNELS := $(shell find csrc -type f)
CXX_FILES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: run test lint format check bench bench-save bench-compare bench-tiny gpu

run: $(VENV)/.built  ## Label scikit-learn's digits from 5 labels a class.
	$(VENV)/bin/python docs/examples/digits.py

test: $(VENV)/.built
	$(VENV)/bin/python -m pytest -m "not slow"

lint: $(VENV)/.tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)

format: $(VENV)/.tools
	$(VENV)/bin/ruff check --fix-only .
	$(VENV)/bin/ruff format .
	$(VENV)/bin/clang-format -i $(CXX_FILES)

check: $(VENV)/.built  ## The tests that are too slow for CI.
	$(VENV)/bin/python -m pytest -m slow

BENCH := $(VENV)/bin/python -m pytest bench --benchmark-columns=min,median,rounds

bench: $(VENV)/.built  ## The table of docs/speed.md. It needs DAGEFAST_DATA and a quiet machine.
	$(BENCH) --benchmark-quiet

bench-save: $(VENV)/.built  ## Our own times, kept in .benchmarks/.
	$(BENCH) --no-peers -k "not race" --benchmark-autosave

bench-compare: $(VENV)/.built  ## Fails where the best time is 20% above the last saved run's.
	$(BENCH) --no-peers -k "not race" --benchmark-compare --benchmark-compare-fail=min:20%

bench-tiny: $(VENV)/.built  ## Only checks that the benchmarks run, and their results.
	$(BENCH) --tiny --benchmark-quiet
	$(VENV)/bin/python -m bench.gpu --device cpu --tiny

# On a GPU machine, with the packages that $(PYTHON) has: no network, no data, no .venv.
gpu: export PATH := $(OWN_PATH)
gpu: export PYTHONPATH := $(abspath build/gpu)
gpu:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade \
		--target build/gpu -Ccmake.define.DAGEFAST_CUDA=ON \
		-Ccmake.define.CMAKE_CUDA_ARCHITECTURES=native .
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
	$(GPU_TESTS) tests/ops tests/cuda -k "(gpu or cupy) and not emulated"
	for tool in memcheck racecheck; do \
		PYTORCH_NO_CUDA_MEMORY_CACHING=1 DAGEFAST_EXAMPLES=10 compute-sanitizer --tool $$tool \
		--error-exitcode 1 --kernel-name kns=dagefast --report-api-errors no \
		$(GPU_TESTS) tests/ops/test_operators.py tests/cuda/test_geometry.py -k gpu || exit; done
	$(PYTHON) -m bench.gpu

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml constraints.txt CMakeLists.txt $(KERNELS) | $(VENV)/bin/python
	$(INSTALL) --editable ".[test]"
	touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(VENV)/.built
	$(INSTALL) ruff mypy pandas-stubs clang-format
	touch $@
