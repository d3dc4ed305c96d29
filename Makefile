# Each target creates the virtual environment that it needs.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)

.PHONY: demo test test-quick test-slow lint lock check-python

demo: .venv/installed
	.venv/bin/depthsal demo -o demo

test: .venv-dev/installed
	.venv-dev/bin/pytest -n 2

test-quick: .venv-dev/installed
	.venv-dev/bin/pytest -n 2 --quick

test-slow: .venv-dev/installed
	.venv-dev/bin/pytest -m slow -s

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports
	.venv-dev/bin/python scripts/generate_reference.py --check

# Pins the latest release of every dependency, for all platforms. Requires uv.
lock:
	uv pip compile pyproject.toml --all-extras --group dev --universal --upgrade --quiet \
		--python-version $(PYTHON_VERSION) --no-annotate --custom-compile-command "make lock" \
		--output-file requirements.lock

check-python:
	@$(PYTHON) -c "" 2>/dev/null || { echo "$(PYTHON) was not found: install it with 'uv python install $(PYTHON_VERSION)' or from python.org, or run 'make PYTHON=/path/to/python'." >&2; exit 1; }

.venv/installed: pyproject.toml .python-version | check-python
	$(PYTHON) -m venv --clear .venv
	.venv/bin/pip install --quiet --editable '.[heic]'
	touch $@

.venv-dev/installed: pyproject.toml requirements.lock .python-version | check-python
	$(PYTHON) -m venv --clear .venv-dev
	.venv-dev/bin/pip install --quiet --requirement requirements.lock --editable .
	touch $@
