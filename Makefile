PYTHON ?= python3
VENV ?= .venv
KERNELS ?= 500
BIN = $(VENV)/bin

.PHONY: demo test lint wheel sweep bench

demo: $(VENV)/.installed
	$(BIN)/python samples/dense_relu.py
	$(BIN)/tilelang run samples/flash_attention.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel from the sdist, and runs a kernel from an environment that holds nothing else.
wheel: $(VENV)/.installed
	$(BIN)/python -m pip install -q build
	$(BIN)/python -m build --outdir dist >/dev/null
	PYTHON=$(PYTHON) bash tests/installed.sh dist/*.whl

sweep: $(VENV)/.test
	$(BIN)/python -m tests.random_kernels.sweep 1 $(KERNELS)

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks.host_speed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

# An extra of the package.
$(VENV)/.%: $(VENV)/.installed
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
