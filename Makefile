PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
TORCH := torch==2.13.0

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
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[plot]'
	touch $@

# The compile gate also runs under the oldest Triton that we support.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[pyg,chem,plot,train,dev]'
	$(INSTALL) --no-deps --upgrade --target .venv/triton-3.6 'triton==3.6.0; sys_platform == "linux"'
	touch $@
