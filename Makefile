# `make run` runs the first cases, `make run-all` every case, and `make test` the quick tests.
# Each first installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
METADATA := pyproject.toml hatch_build.py $(wildcard core/pyproject.toml converters/*/pyproject.toml plugins/*/pyproject.toml)

# The compute capability of each GPU. TensorRT-RTX refuses Hopper, which is 9.0, from version 1.7 on.
GPUS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -Ex '[0-9]+\.[0-9]+')
RTX := $(if $(filter 9.0,$(GPUS)),"tensorrt-rtx<1.7")
export PATH := $(PATH):$(or $(CUDA_ROOT),/usr/local/cuda)/bin

FIRST_CASES := $(patsubst %,cases/%.toml,activations sum conv yolo_box split)
ALL_CASES := cases converters

.PHONY: run run-all test test-server install lint types imports generated
.NOTPARALLEL:

# With -k, it searches all cases.
run: install
	$(BIN)/trtx run $(if $(filter -k%,$(ARGS)),$(ALL_CASES),$(FIRST_CASES)) --jobs 2 $(ARGS)

run-all: install
	$(BIN)/trtx run $(ALL_CASES) --jobs 2 $(ARGS)

test: install lint imports types
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not slow" $(ARGS)

test-server: $(VENV)/.servers
	TRTX_REQUIRE_SERVERS=1 $(BIN)/python benchmarks/loopback.py \
		$(BIN)/python -m pytest -q plugins/serve/tests/test_server.py -m "not slow" $(ARGS)

install: $(VENV)/.bundle $(if $(GPUS),$(VENV)/.cuda)

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check

types: $(VENV)/.tools
	$(BIN)/mypy

imports: $(VENV)/.tools
	$(BIN)/lint-imports

# Rewrites the files that the tests hold to the code.
generated: $(VENV)/.tools
	$(BIN)/python docs/generate_ops.py
	$(BIN)/python tests/test_public_api.py

$(VENV)/.bundle: $(METADATA)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' \
		|| { echo "trtx needs Python 3.10 or newer. Name one, as in: make PYTHON=python3.12"; exit 2; }
	@echo "Installing trtx and TensorRT-RTX into $(VENV) ..."
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[rtx]" $(RTX)
	@touch $@

$(VENV)/.tools: $(VENV)/.bundle
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --group dev
	@touch $@

$(VENV)/.servers: $(VENV)/.tools
	$(INSTALL) --no-compile --editable ".[serve]" --group servers
	@touch $@

# While a tool is lacking this file is not made, so the next make looks again.
$(VENV)/.cuda: $(VENV)/.bundle
	@lacks=$$( \
		command -v g++ >/dev/null || echo "  - a C++ compiler (on Debian and Ubuntu: apt install g++)"; \
		command -v nvcc >/dev/null || echo "  - the CUDA toolkit (put nvcc on PATH, or set CUDA_ROOT)"; \
		test -f "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" \
			|| echo "  - Python's headers (on Debian and Ubuntu: apt install python3-dev)"); \
	if [ -z "$$lacks" ]; then \
		echo "There is a GPU. Compiling PyCUDA for it takes a few minutes ..."; \
		$(INSTALL) --editable ".[cuda]" && touch $@; \
	else \
		printf 'There is a GPU, but PyCUDA cannot be compiled for it without\n%s\n' "$$lacks"; \
		echo "Install that and run make again. Until then, cases run on the simulator."; \
	fi
