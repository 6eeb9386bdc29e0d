# `make lander` and `make test` set up .venv themselves. PYTHON must be 3.11 to 3.13.
PYTHON ?= python3
BIN := .venv/bin
# Development pins torch so that stored models and published figures can be reproduced; the package does not.
TORCH ?= torch==2.13.0

.PHONY: lander test slow lint

lander: .venv/fast
	$(BIN)/zoo train epo LunarLander-v3

test: .venv/dev
	$(BIN)/pytest --quiet --numprocesses 2

slow: .venv/dev
	$(BIN)/pytest --quiet -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/fast .venv/dev: .venv/%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable ".[$*]"
	touch $@
