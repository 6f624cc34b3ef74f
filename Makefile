PYTHON ?= python3
BIN := .venv/bin
DEMO_MODEL := HuggingFaceTB/SmolLM2-360M-Instruct

.PHONY: setup test lint demo bench reference

setup: .venv/.ready

# torch comes first, so that nothing else pulls in a build of several gigabytes.
.venv/.ready: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: setup
	$(BIN)/wsb run --model $(DEMO_MODEL) --reader logit,jlens --families single-token --tier quick --judge match

bench: setup
	$(BIN)/python -m benchmarks

reference: setup
	$(BIN)/python -m benchmarks.reference
