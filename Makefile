PYTHON ?= python3
BIN := .venv/bin
# Unsorted, the deployment's long waits come first and overlap the other tests.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-projects lint docs dist install environments

demo: install
	$(BIN)/freerider simulate --free-riders 3 --attack linear,delta,echo --rounds 10

test: install
	$(PYTEST)

test-all: environments
	$(PYTEST) -m ""

test-projects: install
	$(BIN)/pip install --quiet --editable ".[dev,projects]"
	$(BIN)/pytest tests/projects

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: install
	$(BIN)/mkdocs build

dist: install
	$(BIN)/python -m build --outdir dist .
	$(BIN)/python -m build --outdir dist packaging/guard

install: .venv/installed

environments: build/environments/made

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

build/environments/made: .venv/installed packaging/environments.sh packaging/guard/pyproject.toml
	PATH="$(abspath $(BIN)):$$PATH" packaging/environments.sh $(@D)
	touch $@
