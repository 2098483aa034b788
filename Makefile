# Each target sets up what it needs inside the checkout; the system's Python is left alone.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --quiet

.PHONY: quickstart test lint

quickstart: $(UV)
	@$(RUN) --group examples python examples/quickstart.py

test: $(UV)
	$(RUN) --all-extras --group test pytest -q -n auto

lint: $(UV)
	$(RUN) --group lint ruff check .
	$(RUN) --group lint ruff format --check .
	$(RUN) --all-extras --group lint --group test mypy

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv
