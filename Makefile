PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint services stack bench

demo: .venv/installed-demo
	$(BIN)/recsys-stream demo

test: lint
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

services: .venv/installed-dev
	$(BIN)/python -m devtools.services

stack: .venv/installed-dev
	$(BIN)/python -m devtools.stack

# LOG names any event file; without it the demo's grocery log is used.
bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.end_to_end $(LOG)

.venv/installed-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
