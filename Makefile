# The tasks are in make.py, which needs only Python. PYTHON must be 3.11 or later.
PYTHON ?= python3

.PHONY: lander test slow lint docs constraints

lander test slow lint docs constraints:
	@$(PYTHON) make.py $@
