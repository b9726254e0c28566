# Each target does its own set-up, in .venv. Verilator and a compiler are fetched when first needed.
PYTHON ?= python3
BIN := .venv/bin
# pip leaves this out of an editable install, and Python does too if PYTHONDONTWRITEBYTECODE is set.
BYTECODE := $(BIN)/python -m compileall -q byoc

.PHONY: demo test test-system lint benchmarks

demo: .venv/.base
	$(BIN)/byoc demo

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal

test-system: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal -m system

# The SoC is linted by its test, since its NPU must be exported first.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m byoc.rtl.lint hw/* $(filter-out examples/soc,$(wildcard examples/*))

benchmarks: .venv/.benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BYTECODE)
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	$(BYTECODE)
	touch $@ .venv/.base
