PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock

# Only the modules that are imported get compiled, once. That is a small part of torch and Ray.
unexport PYTHONDONTWRITEBYTECODE

# The kernels compile while the linters run.
MAKEFLAGS += --jobs=2

.PHONY: demo test kernels lint test-lowest benchmarks lock

demo: .venv/runtime.stamp
	$(BIN)/slotwise demo

test: lint kernels
	$(BIN)/pytest --numprocesses 3 --dist worksteal --quiet

kernels: .venv/dev.stamp
	$(BIN)/python -P tests/support/compile_kernels.py

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests, with each dependency at the lower bound that pyproject.toml gives it.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	sed -n '/^dependencies/,/^.project.scripts/p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > build/lowest/constraints.txt
	build/lowest/bin/pip install --quiet --no-compile --constraint build/lowest/constraints.txt --editable ".[dev]"
	build/lowest/bin/pytest --numprocesses 3 --dist worksteal --quiet

benchmarks: .venv/dev.stamp build/baseline
	$(BIN)/python benchmarks/run.py

# Release 0.1.0, beside which the benchmarks are timed.
build/baseline:
	mkdir -p build/baseline-source
	git archive 298a340 | tar -x -C build/baseline-source
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --constraint build/baseline-source/requirements.lock "./build/baseline-source[rl]"

# Pins the newest versions that pyproject.toml allows.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet --editable ".[dev]"
	build/lock/bin/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q protocol runtime
	touch $@

.venv/dev.stamp: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --no-compile --editable ".[dev]"
	touch $@
