PYTHON ?= python3
BIN := .venv/bin
DEMO_MODEL := HuggingFaceTB/SmolLM2-360M-Instruct
LOWEST_TORCH := $(shell sed -n 's/.*"torch>=\(.*\)",/\1/p' pyproject.toml)
LOWEST_VENV ?= .tools/lowest-torch

# gpu-check installs nothing. It uses the PYTHON that you give, or else .venv if that is set up.
GPU_PYTHON := $(PYTHON)
ifeq ($(origin PYTHON)$(wildcard .venv/.ready),file.venv/.ready)
GPU_PYTHON := $(BIN)/python
endif

# What a machine with torch and transformers tends to lack, or to have too old. The check
# does without vl-convert, which only draws figures and is larger than all of these together.
WHEELS := altair annotated-types cyclopts docstring-parser httpcore2 httpx2 \
	huggingface-hub jsonschema jsonschema-specifications kernels peft platformdirs pydantic \
	pydantic-core pyspellchecker referencing rich rich-rst rpds-py tomlkit transformers truststore \
	typing-extensions typing-inspection unicode-rbnf
WHEELS_PYTHON ?= 3.12

.PHONY: setup test test-lowest-torch lint demo bench reference gpu-check gpu-wheels

setup: .venv/.ready

# torch comes first, so that nothing else pulls in a build of several gigabytes.
.venv/.ready: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Many tests start `wsb`, which would compile the source each time where Python writes no bytecode.
test: setup
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

$(LOWEST_VENV)/.ready: pyproject.toml
	test -x $(LOWEST_VENV)/bin/python || $(PYTHON) -m venv $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/pip install --quiet 'torch==$(LOWEST_TORCH)' --editable . hypothesis pytest
	touch $@

test-lowest-torch: $(LOWEST_VENV)/.ready
	OMP_NUM_THREADS=1 PYTHONPATH=src $(LOWEST_VENV)/bin/pytest -q tests/subject
	$(LOWEST_VENV)/bin/python -m benchmarks.gpu_check --only commands

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: setup
	$(BIN)/wsb run --model $(DEMO_MODEL) --reader jlens,selfie --opt jlens.centre=true \
		--families multihop,basic_readout_mt,introspection --split test --tier quick --judge match

bench: setup
	$(BIN)/python -m benchmarks

reference: setup
	$(BIN)/python -m benchmarks.reference

gpu-check:
	$(GPU_PYTHON) -m benchmarks.gpu_check $(ARGS)

# For a GPU machine with no network: gpu-check takes these from .whl, at the versions in .venv.
gpu-wheels: setup
	rm -rf .whl
	mkdir .whl
	$(BIN)/pip freeze --exclude-editable > .whl/versions.txt
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --python-version $(WHEELS_PYTHON) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
		--constraint .whl/versions.txt --dest .whl $(WHEELS)
