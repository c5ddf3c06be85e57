PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint services stack bench docs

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

# LOG names an event file; without it the demo's grocery log is used.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.end_to_end $(LOG)
	$(BIN)/python -m benchmarks.in_process $(LOG)
	for size in small many-items many-users; do \
		$(BIN)/python -m benchmarks.end_to_end $$size && $(BIN)/python -m benchmarks.in_process $$size || exit 1; \
	done
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.serving --items 2000000 --rate 200
	$(BIN)/python -m benchmarks.toolbox
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.endurance
	$(BIN)/pytest --long -m scales --timeout 0

# Rewrites the tables that come from the code.
docs: .venv/installed-dev
	$(BIN)/python -m devtools.docs

.venv/installed-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
