PYTHON ?= python3
BIN := .venv/bin
POLYMORPH ?= $(BIN)/polymorph

.PHONY: demo test test-gpu test-release lint

demo: .venv/installed
	$(POLYMORPH) demo

test: .venv/installed-extras
	$(BIN)/pytest -n 2 --dist worksteal -m "not release and not gpu"

test-gpu: .venv/installed-extras
	$(BIN)/pytest -n 4 -m gpu tests/gpu

# The wheel in a clean environment, the README, the notebook, and the studio in Chromium.
test-release: .venv/installed-extras
	$(BIN)/pytest -m release

lint: .venv/installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-extras: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[conditioning,studio,onnx,wandb,dev]"
	touch $@ .venv/installed

include docs/results.mk
