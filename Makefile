PYTHON ?= python3
BIN := .venv/bin
QUICK := .venv-quick
EXAMPLES := policies/airline/examples

.PHONY: demo quick test lint schema

# A block exits with 1, which is what the first two checks are here to show.
demo: .venv/.torch
	$(BIN)/jevact validate airline
	@printf '\n1. Blocked by code: nothing makes this reservation eligible for cancelling.\n'
	@$(BIN)/jevact check airline $(EXAMPLES)/not_eligible.json --engine small; test $$? -eq 1
	@printf '\n2. Blocked by the judge: the user never agreed.\n'
	@$(BIN)/jevact check airline $(EXAMPLES)/not_confirmed.json --engine small; test $$? -eq 1
	@printf '\n3. The same call, after the user says yes.\n'
	@$(BIN)/jevact check airline $(EXAMPLES)/confirmed.json --engine small

# The tests that need no extra, in an environment of their own. Naming a folder without test data skips the slow ones.
quick: $(QUICK)/.installed
	JEVACT_TEST_DATA=$(QUICK) $(QUICK)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile @.ci/core-tests

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: .venv/.dev
	$(BIN)/python -m jevact_dsl.language.policy.schema > grammar/policy.schema.json

$(QUICK)/.installed: pyproject.toml
	$(PYTHON) -m venv $(QUICK)
	$(QUICK)/bin/pip install -q -e . hypothesis "pytest>=8.2" pytest-xdist
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.torch .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[$*]"
	$(BIN)/python -m compileall -q jevact_dsl engines grammar policies
	touch $@
