PYTHON ?= python3
# PyG needs this version. Without it, all but the tests of PyG's layers work on a later one.
VENV_PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),$(PYTHON))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
# The latest that PyG can be imported with.
TORCH := torch==2.15.0

QUICK := Whole.time_call.*(zinc(32|128)(-4x8)?|cora-4x8|exact-cora).,|SketchError|Start
BENCH ?= $(QUICK)
BASE ?= HEAD~1
NEW ?= HEAD

.PHONY: demo test lint install-check gpu-check bench bench-compare bench-html figures

demo: .venv/.demo
	$(BIN)/gist-triton demo

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install-check:
	PYTHON=$(PYTHON) TORCH=$(TORCH) .ci/install-check

# Uses the Python at hand and installs nothing, since GPU machines often have no network.
gpu-check:
	PYTHONPATH=$(CURDIR)/kernels:$$PYTHONPATH $(PYTHON) -m perf.check $(ARGS)

bench: .venv/.asv
	$(BIN)/asv run --python=same --set-commit-hash $$(git rev-parse HEAD) --bench '$(BENCH)'

# Builds both commits in an environment of asv's own, and fails if anything got 1.5 times worse.
bench-compare: .venv/.asv
	$(BIN)/asv continuous --factor 1.5 --interleave-rounds --bench '$(BENCH)' $(BASE) $(NEW)

bench-html: .venv/.asv
	$(BIN)/asv publish

figures: .venv/.dev
	$(BIN)/python -m perf.figures
	$(BIN)/python -m perf.tables

.venv/.asv: .venv/.dev
	test -e ~/.asv-machine.json || $(BIN)/asv machine --yes
	touch $@

$(BIN)/python:
	$(VENV_PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[plot]'
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[pyg,chem,plot,train,dev]'
	touch $@
