PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs oldest newest installs benchmark

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not slow"

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	$(BIN)/mkdocs build

oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest -q

ifeq ($(shell command -v micromamba),)
newest:
	@echo "Skipping the newest Python: micromamba is not installed."
else
newest: .venv-newest/installed
	.venv-newest/bin/python -m pytest -q
endif

installs: .venv/dev-installed
	$(BIN)/python .ci/installs.py

benchmark: .venv/dev-installed
	$(BIN)/python -m pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

.venv-oldest/installed: pyproject.toml .ci/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --constraint .ci/oldest.txt --editable ".[test]"
	touch $@

.venv-newest/installed: pyproject.toml .ci/newest
	.ci/newest .venv-newest
	touch $@
