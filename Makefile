PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-slow test-cluster bench lint gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml infra/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(BIN)/terratrain demo
	@echo 'To have `terratrain` on your path: source .venv/bin/activate'

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow and not cluster'

test-slow: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

# As root on Debian. It installs Slurm, PostgreSQL and the rest, and starts them in namespaces.
test-cluster: install
	$(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable '.[cluster-tests]'
	tests/cluster/run

bench: install
	$(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/bench.py $(ROWS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Installs nothing, so that it runs on a node with no network.
gpu-check:
	@$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) benchmarks/gpu_check.py
