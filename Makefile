PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Without cached bytecode every command, and every worker, starts several times more slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-quick lint bench test-lowest lock

demo: $(VENV)/.installed
	$(BIN)/wb demo "$$(mktemp -d)/bank"
	@echo "First put wb on your path: . $(abspath $(BIN))/activate"

test: $(VENV)/.developing
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not long" $(TESTS)

test-long: $(VENV)/.developing
	$(BIN)/python -m pytest -n auto --dist worksteal -m long $(TESTS)

test-quick: $(VENV)/.developing
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not slow" $(TESTS)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.developing
	$(BIN)/python benchmarks/run.py $(SECTIONS)
	$(BIN)/python benchmarks/checks.py

# The tests, at the lowest versions that pyproject.toml allows users.
test-lowest: $(VENV)/.developing
	$(BIN)/uv venv --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --compile-bytecode --resolution lowest-direct -e . --group dev
	tests/frameworks/install.sh "$(abspath .venv-lowest)/bin/python"
	.venv-lowest/bin/python -m pytest -n auto --dist worksteal $(TESTS)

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
