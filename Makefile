# Each target sets up what it needs; the system's Python is left alone.
PYTHON ?= python3
UV := $(or $(shell command -v uv),$(CURDIR)/.tools/bin/uv)
RUN := $(UV) run --quiet
# Without cached bytecode, each process that a test starts spends ten seconds on its imports.
PYTEST := PYTHONDONTWRITEBYTECODE= $(RUN) --all-extras --group test pytest -q -n auto --dist worksteal
EXTRAS := plot shift fast dask
CHECKS := $(addprefix check-,wheel git types oldest $(EXTRAS))

.PHONY: quickstart test test-slow test-all lint docs refresh benchmark study check-install $(CHECKS)

quickstart: $(UV)
	@$(RUN) --group examples python examples/quickstart.py

test: $(UV)
	$(PYTEST) -m "not slow"

test-slow: $(UV)
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(UV)
	$(RUN) --group lint ruff check .
	$(RUN) --group lint ruff format --check .
	$(RUN) --all-extras --group lint --group test mypy

docs: $(UV)
	$(RUN) --group docs mkdocs build --strict

# Rewrites what the tests compare with: the outputs of the manual and notebooks, and the record of public names.
refresh: $(UV)
	$(RUN) --all-extras --group test python -m tests.docs.refresh
	$(RUN) --all-extras --group test python -m tests.examples.notebooks
	$(RUN) --all-extras --group test python -m tests.package.public_api

benchmark: $(UV)
	$(RUN) --all-extras --group benchmarks python benchmarks/all_speed.py
	$(RUN) python benchmarks/import_time.py

study: $(UV)
	$(RUN) --all-extras --group benchmarks python -m benchmarks.study
	$(RUN) --all-extras --group benchmarks python -m benchmarks.study.surveys

check-install: $(CHECKS)

$(CHECKS): check-%: $(UV)
	UV="$(UV)" PYTHON="$(PYTHON)" bash .ci/check-install $*

$(CURDIR)/.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv
