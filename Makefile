# Each target first creates the environment, and rebuilds the kernels if their source changed.
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

INSTALL := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
KERNELS := $(shell find csrc -type f)
CXX_FILES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: run test lint format check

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

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml constraints.txt CMakeLists.txt $(KERNELS) | $(VENV)/bin/python
	$(INSTALL) --editable ".[test]"
	touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(VENV)/.built
	$(INSTALL) ruff mypy pandas-stubs clang-format
	touch $@
