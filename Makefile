PYTHON ?= python3
PYTEST_ARGS ?=
PYTEST = .venv/bin/python -m pytest -n 2
# PYTEST_ARGS may leave one of the two runs with no test, for which pytest exits with 5.
OR_NONE = $(if $(PYTEST_ARGS),|| [ $$? = 5 ])

export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test lint docs floors

demo: .venv/.installed
	.venv/bin/snakemake --cores all demo
	@.venv/bin/fl report demo --tables-only

test: .venv/.installed-dev
	$(PYTEST) -m 'not cuda' --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS) $(OR_NONE)
	$(PYTEST) -p tests.gpu.plugin --dist worksteal $(PYTEST_ARGS) $(OR_NONE)

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

floors:
	$(PYTHON) tests/floors.py

docs: .venv/.installed
	.venv/bin/python docs/generate.py

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Gauntlet needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 demo")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m pip install -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m pip install -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.installed
