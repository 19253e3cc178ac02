# make run     install, run the pipeline, and say where the report is
# make test    install, and run the tests
# make lint    install, and check style, types and the direction of imports

PYTHON ?= python$(shell cat .python-version)
# DVC starts the first `python` on the PATH, which must be the environment's.
IN_VENV = PATH="$$PWD/.venv/bin:$$PATH"

.PHONY: run test lint

run: .venv/.installed
	@# An archive has no .git, and DVC then needs telling. The setting is local, and goes once there is one.
	@if [ ! -e .git ]; then $(IN_VENV) dvc config --local core.no_scm true; \
	elif grep -qs no_scm .dvc/config.local; then $(IN_VENV) dvc config --local --unset core.no_scm; fi
	$(IN_VENV) dvc repro
	@echo "The report is $$PWD/reports/index.html"

test: tests .venv/.installed-dev
	$(IN_VENV) python -m pytest --numprocesses 2 --dist loadfile

tests:
	@echo "A project made by nas init has no tests: run them in a checkout of ppcatt-nas"; exit 1

lint: .venv/.installed-dev
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports

.venv/bin/pip:
	@$(PYTHON) --version || { echo "This needs Python $$(cat .python-version): install it, or name it with make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/python -m pip install -e .
	@touch $@

.venv/.installed-dev: pyproject.toml | .venv/bin/pip
	.venv/bin/python -m pip install -e ".[dev]"
	@touch .venv/.installed $@
