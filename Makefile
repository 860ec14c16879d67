PYTHON ?= python3
UV := .tools/bin/uv
# --inexact keeps what you added yourself, such as the test tools.
# A GPU build of FAISS or ONNX Runtime shares its folder with the CPU build, which must then stay away.
has = $(wildcard .venv/lib/*/site-packages/$(1)*.dist-info)
REPLACED := $(if $(call has,faiss_gpu),faiss-cpu) $(if $(call has,onnxruntime_gpu),onnxruntime)
SYNC := $(UV) sync --locked --inexact $(addprefix --extra ,review actions steps $(EXTRAS)) \
	$(addprefix --no-install-package ,$(REPLACED))
# Two processes of one thread each use two cores better than one process does.
# Without bytecode, each command that a test starts would compile the package again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install dev demo test test-fast lint benchmark

install: $(UV)
	$(SYNC) --no-dev
# Only the App needs MongoDB, so the install stands if this fails.
	-.venv/bin/labelfactory review setup

dev: $(UV)
	$(SYNC)
	.venv/bin/labelfactory review setup

demo: install
	.venv/bin/labelfactory demo

test: dev
	$(PYTEST)

test-fast: dev
	$(PYTEST) -m 'not slow'

lint: dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

benchmark: dev
	.venv/bin/python -m benchmarks all

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.13,<0.14'
