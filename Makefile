PYTHON ?= python3
CONFIG ?= configs/smoke.yaml
CORES ?= all
BIN := .venv/bin

PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --durations 10 -rs

.PHONY: setup gate test test-slow test-gpu lint

setup: .venv/ready

.venv/ready: pyproject.toml kernels/pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -e '.[dev]' -e kernels
	touch $@

gate: setup
	$(BIN)/snakemake --cores $(CORES) --configfile $(CONFIG)

test: lint
	$(PYTEST) -m 'not slow and not gpu'

test-slow: setup
	$(PYTEST) -m 'slow and not gpu'

test-gpu: setup
	$(BIN)/pytest -rs -m gpu

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow
