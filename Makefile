PYTHON ?= python3
VENV ?= .venv
# The oldest TensorRT-RTX that is supported, and the newest that runs on Hopper GPUs.
OLDEST_RTX = 1.6.1.120

.PHONY: demo test lint test-oldest test-models docs

demo: $(VENV)/installed
	$(VENV)/bin/convert models/examples/upsampler.onnx -o upsampler.engine

test: $(VENV)/installed
	$(VENV)/bin/pytest -n auto

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

test-oldest:
	$(MAKE) test VENV=$(VENV)-oldest PIN=tensorrt-rtx==$(OLDEST_RTX)

test-models: $(VENV)/installed
	$(VENV)/bin/pytest --models tests/models

docs: $(VENV)/installed
	$(VENV)/bin/python -m benchmarks.operator_table
	$(VENV)/bin/python -m benchmarks.fault_table

# The tests use only the schema in tritonclient, whose requirements would hold back ml_dtypes.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[dev]" $(PIN)
	$(VENV)/bin/pip install --quiet --no-deps tritonclient
	touch $@
