PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# More workers than cores, as many tests wait for a broker or a subprocess.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist worksteal

.PHONY: demo test test-kafka kernels lint bench

demo: .venv/base
	$(BIN)/streamsel demo $(FLAGS)

test: kernels
	$(PYTEST)

test-kafka: kernels
	$(BIN)/python scripts/broker.py install
	$(PYTEST) -m kafka --real-kafka

# Compiled once here, or each test worker compiles them again.
kernels: .venv/test
	$(BIN)/python docker/compile_kernels.py

lint: .venv/test .venv/lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench
	$(BIN)/python -m benchmarks $(CORPORA)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/test .venv/lint .venv/bench: .venv/%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
