# Every target sets up its own environment, so Python 3.11 or later and make are all it takes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

# The peers are at their fastest in their newest releases, which need a newer Python than gridtool does.
PEERS_VENV ?= .venv-peers
PEERS_PYTHON ?= $(or $(shell .ci/newest-python),$(PYTHON))
PEERS_DIR ?= build/peers
SUITES ?=
REPEAT ?= 3

.PHONY: demo test test-lowest lint peers clean

demo: $(VENV)/installed
	rm -rf $(DEMO)
	mkdir -p $(DEMO)
	cp sample_data/corpus.jsonl $(DEMO)
	$(BIN)/gridtool convert sample_data/grid.nc $(DEMO)/grid.zarr
	$(BIN)/gridtool info $(DEMO)/grid.zarr
	$(BIN)/gridtool index $(DEMO)/corpus.jsonl
	$(BIN)/gridtool rows $(DEMO)/corpus.jsonl 7
	$(BIN)/gridtool bench --workload window

test: $(VENV)/installed-test
	$(BIN)/python -m compileall -q gridtool
	$(BIN)/pytest -q -n 2

# The tests, with every library at the lower bound that pyproject.toml gives it.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) .ci/lowest > .venv-lowest/bounds.txt
	.venv-lowest/bin/python -m pip install --quiet --disable-pip-version-check \
		--constraint .venv-lowest/bounds.txt --editable ".[test]"
	.venv-lowest/bin/pytest -q -n 2

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers:
	$(MAKE) $(PEERS_VENV)/installed VENV=$(PEERS_VENV) PYTHON=$(PEERS_PYTHON)
	$(PEERS_VENV)/bin/python -m peers --dir "$(PEERS_DIR)" --repeat $(REPEAT) $(SUITES)

clean:
	rm -rf .venv .venv-peers .venv-lowest .venv-newest build dist

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("gridtool needs Python 3.11 or later; try make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
