PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
VENV ?= .venv
BIN = $(VENV)/bin
# Without cached bytecode every command, and every worker, starts several times more slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-quick test-windows lint bench test-lowest test-short-lowest test-short-newest lock

demo: $(VENV)/.installed
	$(BIN)/wb demo "$$(mktemp -d)/bank"
	@echo "First put wb on your path: . $(abspath $(BIN))/activate"

# With THOROUGH=1, as in CI, the tests that tests/tiers.py lists as thorough run too.
test: $(VENV)/.developing
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not long and not windows$(if $(THOROUGH),, and not thorough)" $(TESTS)

test-long: $(VENV)/.developing
	$(BIN)/python -m pytest -n auto --dist worksteal -m long $(TESTS)

test-quick: $(VENV)/.developing
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not slow and not long" $(TESTS)

test-windows: $(VENV)/.developing
	$(BIN)/python -m pytest -m windows tests/systems

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.developing
	$(BIN)/python benchmarks/run.py $(SECTIONS)
	$(BIN)/python benchmarks/checks.py
	$(BIN)/python benchmarks/lookups.py
	$(BIN)/python benchmarks/programs.py

# The tests, at the lowest versions that pyproject.toml allows users.
test-lowest: $(VENV)/.developing
	$(BIN)/uv venv --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --compile-bytecode --resolution lowest-direct -e . --group dev
	tests/frameworks/install.sh "$(abspath .venv-lowest)/bin/python"
	.venv-lowest/bin/python -m pytest -n auto --dist worksteal -m "not windows" $(TESTS)

# The tutorial, the stored formats, generated inputs, branches, the guard, and two migrations on each engine.
SHORT = "tests/test_docs.py::test_the_examples_show_their_real_output[tutorial.md]" \
	tests/formats tests/checks/test_generation.py tests/checks/test_branches.py \
	tests/guard/test_guard.py tests/guard/test_clock_and_randomness.py \
	tests/migration/test_migrate.py::test_renumbering_needs_offline_both_ways \
	tests/migration/test_migrate.py::test_history_outlives_rollback_and_prune

test-short-lowest: SHORT_PYTHON = $(BIN)/python
test-short-lowest: VERSIONS = --resolution lowest-direct
test-short-newest: SHORT_PYTHON = $(NEWEST_PYTHON)
test-short-newest: VERSIONS = --constraint requirements-dev.txt
test-short-lowest test-short-newest: $(VENV)/.developing
	$(BIN)/uv venv --quiet --clear --python $(SHORT_PYTHON) .venv-short
	$(BIN)/uv pip install --quiet --python .venv-short $(VERSIONS) -e . "pytest>=8.4" "pydantic>=2.9"
	ENGINES="sqlite postgres mysql" .venv-short/bin/python -m pytest $(SHORT)

lock: $(VENV)/.developing
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --upgrade \
		--group dev pyproject.toml --output-file requirements-dev.txt

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable .
	@touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt
	@touch $@
