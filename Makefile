PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint install

run: install
	$(BIN)/dissent fuzz --time 2m
	$(BIN)/dissent list --status open --limit 10

test: install
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

test-slow: install
	$(BIN)/pytest -n 2 --dist loadfile -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[all,dev]'
	touch $@
