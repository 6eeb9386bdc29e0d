# Each target sets up .venv by itself, with the versions in constraints.txt. PYTHON must be 3.11 to 3.13.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: lander test slow lint docs constraints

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

docs: .venv/dev
	$(BIN)/mkdocs build --strict

# Records what .venv holds. It drops local suffixes such as +cpu, so that any build of a version will do.
constraints:
	{ grep '^#' constraints.txt; $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; } > constraints.new
	mv constraints.new constraints.txt

.venv/fast .venv/dev: .venv/%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
