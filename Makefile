PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
TORCH := torch==2.13.0

.PHONY: demo test lint gpu-check

demo: .venv/.demo
	$(BIN)/gist-triton demo

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Uses the Python at hand and installs nothing, since GPU machines often have no network.
gpu-check:
	PYTHONPATH=$(CURDIR)/kernels:$$PYTHONPATH $(PYTHON) -m perf.check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[plot]'
	touch $@

# The compile gate also runs under the oldest Triton that we support.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[pyg,chem,plot,train,dev]'
	$(INSTALL) --no-deps --upgrade --target .venv/triton-3.6 'triton==3.6.0; sys_platform == "linux"'
	touch $@
