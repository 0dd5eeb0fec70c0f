PYTHON ?= $(shell command -v python3.14 || command -v python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo install install-mmrotate test test-slow lint benchmark gpu

demo: install
	rm -rf demo
	$(BIN)/sarsynth generate examples/vehicles.json --out demo

install: .venv/installed

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

install-mmrotate: install
	recipes/install_mmrotate.sh $(CURDIR)/$(BIN)/python

# mmrotate requires older NumPy and OpenCV versions, so its tests use a separate environment.
test-slow: .venv-mmrotate/installed
	.venv-mmrotate/bin/pytest -m slow

.venv-mmrotate/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-mmrotate
	.venv-mmrotate/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	recipes/install_mmrotate.sh $(CURDIR)/.venv-mmrotate/bin/python
	touch $@

benchmark: .venv-mmrotate/installed
	.venv-mmrotate/bin/python -m pip install --quiet --editable '.[benchmarks]'
	.venv-mmrotate/bin/python -m benchmarks.speed

# Runs the tests, the speed rows and the peak memory rows on a GPU. docs/models.md describes DATA.
gpu: .venv-mmrotate/installed
	@test -d "$(DATA)" || { echo "usage: make gpu DATA=DIRECTORY"; exit 2; }
	PATH=$(CURDIR)/.venv-mmrotate/bin:$$PATH SARSYNTH_TEST_DATA=$(DATA) benchmarks/gpu.sh

lint: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time, PyTorch takes a few minutes."
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
