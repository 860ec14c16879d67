PYTHON ?= python3
UV := .tools/bin/uv
# --inexact keeps what you added yourself, such as the test tools.
SYNC := $(UV) sync --locked --inexact

.PHONY: install dev demo test lint benchmark

install: $(UV)
	$(SYNC) --no-dev

dev: $(UV)
	$(SYNC)

demo: install
	.venv/bin/labelfactory demo

test: dev
	.venv/bin/pytest

lint: dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

benchmark: install
	.venv/bin/python benchmarks/expand.py

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.13,<0.14'
