# Each target first creates the environment, and rebuilds the kernels if their source changed.
PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
OWN_PATH := $(PATH)
export PATH := $(abspath $(VENV))/bin:$(PATH)

INSTALL := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
KERNELS := $(shell find csrc -type f)
CXX_FILES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

# Side by side, the tests' idle OpenMP threads must sleep, and not spin on another process's core.
PYTEST := OMP_WAIT_POLICY=passive $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal
TIERS := native sanitizer cluster browser network

.PHONY: run test $(TIERS:%=test-%) lint format docs wheel check bench bench-save bench-compare bench-tiny gpu gpu-cifar10

run: $(VENV)/.runnable  ## Label scikit-learn's digits from 5 labels a class.
	$(VENV)/bin/python docs/examples/digits.py

test: $(VENV)/.built
	$(PYTEST) -m "not (slow $(TIERS:%=or %))"

$(TIERS:%=test-%): test-%: $(VENV)/.built
	$(PYTEST) -m "$* and not slow"

lint: $(VENV)/.tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)

format: $(VENV)/.tools
	$(VENV)/bin/ruff check --fix-only .
	$(VENV)/bin/ruff format .
	$(VENV)/bin/clang-format -i $(CXX_FILES)

docs: $(VENV)/.tools
	$(VENV)/bin/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

# libgomp stays outside: the module must share torch's, or two pools of threads would compete.
wheel: | $(VENV)/bin/python  ## One that installs without a compiler, in $(DIST).
	$(INSTALL) auditwheel patchelf
	rm -rf build/wheel
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir build/wheel .
	$(VENV)/bin/auditwheel repair --exclude libgomp.so.1 --wheel-dir $(DIST) build/wheel/*.whl

check: $(VENV)/.built  ## The tests that are too slow for CI.
	$(PYTEST) -m slow

REGRESSION := $(VENV)/bin/python -m pytest bench/test_regression.py --benchmark-columns=min,median,rounds

bench: $(VENV)/.built  ## The speed and the accuracy on each kind of data. It needs DAGEFAST_DATA.
	$(VENV)/bin/python -m bench quick

bench-save: $(VENV)/.built  ## The times of the kernels and of whole fits, kept in .benchmarks/.
	$(REGRESSION) --benchmark-autosave

bench-compare: $(VENV)/.built  ## Fails where the best time is 20% above the last saved run's.
	$(REGRESSION) --benchmark-compare --benchmark-compare-fail=min:20%

bench-tiny: $(VENV)/.peers  ## Only checks that every benchmark runs. It needs DAGEFAST_DATA.
	$(VENV)/bin/python -m bench --tiny
	$(REGRESSION) --tiny --benchmark-quiet
	$(VENV)/bin/python -m bench.gpu --device cpu --tiny

# On a GPU machine, with the packages that $(PYTHON) has: no network and no .venv.
gpu gpu-cifar10 build/gpu/.built: export PATH := $(OWN_PATH)
gpu gpu-cifar10: export PYTHONPATH := $(abspath build/gpu)$(if $(PYTHONPATH),:$(PYTHONPATH))

gpu: build/gpu/.built  ## The GPU's tests and times. It needs no data.
	$(PYTHON) -m bench.gpu

gpu-cifar10: build/gpu/.built  ## One piece of the experiment, with a minute left for the build.
	$(PYTHON) -m bench.gpu.cifar10 --minutes 8 "$(CIFAR10)"

build/gpu/.built: pyproject.toml CMakeLists.txt $(KERNELS)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade \
		--target build/gpu -Ccmake.define.DAGEFAST_CUDA=ON \
		-Ccmake.define.CMAKE_CUDA_ARCHITECTURES=native .
	touch $@

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

SOURCES := pyproject.toml constraints.txt CMakeLists.txt $(KERNELS)

# Without a GPU, only the tests need the CUDA module, which takes minutes to compile.
$(VENV)/.runnable: $(SOURCES) | $(VENV)/bin/python
	$(INSTALL) --editable . $(if $(shell command -v nvidia-smi),,-Ccmake.define.DAGEFAST_CUDA=OFF)
	touch $@

$(VENV)/.built: $(SOURCES) | $(VENV)/bin/python
	$(INSTALL) --editable ".[test]"
	touch $@ $(VENV)/.runnable

$(VENV)/.tools: pyproject.toml constraints.txt | $(VENV)/.built
	$(INSTALL) ruff mypy pandas-stubs clang-format sphinx myst-parser numpydoc
	touch $@

$(VENV)/.peers: pyproject.toml constraints.txt | $(VENV)/.built
	$(INSTALL) catboost cleanlab graphlearning lightgbm torch-geometric
	touch $@
