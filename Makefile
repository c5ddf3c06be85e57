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
LOG ?= journey
bench: .venv/installed-bench
	for log in "$(LOG)" small many-items many-users; do \
		for part in end_to_end stages in_process; do $(BIN)/python -m benchmarks.$$part "$$log" || exit 1; done; \
	done
	$(BIN)/python -m benchmarks.commands "$(LOG)"
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.sizing
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.serving --items 2000000 --rate 200
	$(BIN)/python -m benchmarks.toolbox
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.new_products
	$(BIN)/python -m benchmarks.endurance
	$(BIN)/python -m benchmarks.fuzzing
	$(BIN)/pytest --long -m 'scales or long_only' --timeout 0

# Rewrites the tables that come from the code.
docs: .venv/installed-dev
	$(BIN)/python -m devtools.docs

.venv/installed-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
