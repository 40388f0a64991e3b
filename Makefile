# Each target makes the environment that it needs, in VENV. Pass options as ARGS="...".
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .services/peers
# The public labelled sets, for bench-learn and bench-release. They are not in this repository.
DATA ?= ../shared/data
RECEIPTS ?= $(firstword $(wildcard $(DATA)/receipt-stream.jsonl) examples/receipts.jsonl)
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint simulate chaos incidents fuzz bench bench-release bench-budget bench-caching bench-tenants bench-ordered bench-files bench-numbers bench-reading bench-long bench-neighbours bench-bound bench-review bench-learn bench-archive bench-backfill bench-bundles bench-install bench-accuracy pictures constraints

demo: $(VENV)/.with-local
	@$(BIN)/redraft demo $(ARGS)

# Many tests mostly wait, so there are more processes than a small machine has cores.
test: $(VENV)/.with-dev
	$(BIN)/pytest -n 6 --dist worksteal $(ARGS)

lint: $(VENV)/.with-dev $(VENV)/.with-local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: $(VENV)/.with-dev
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

chaos: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

incidents: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.incidents $(ARGS)

fuzz: $(VENV)/.with-fuzz
	$(BIN)/python -m benchmarks.fuzz answers $(ARGS)
	$(BIN)/python -m benchmarks.fuzz grounded $(ARGS)

bench: $(VENV)/.with-dev $(PEERS)/.ready
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-release: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.speed release session
	$(BIN)/python -m benchmarks.cold_start $(RECEIPTS)

bench-budget: $(VENV)/.with-dev $(VENV)/.with-plots
	$(BIN)/python -m benchmarks.budget $(ARGS)

bench-caching: $(VENV)/.with-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.caching

bench-tenants: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.tenants $(ARGS)

bench-ordered: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.ordered

bench-files: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.files $(ARGS)

bench-numbers: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.page_numbers $(ARGS)

bench-reading: $(VENV)/.with-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.reading $(ARGS)

bench-long: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.long $(ARGS)

bench-neighbours: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.neighbours $(ARGS)

bench-bound: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.bound $(ARGS)

bench-review: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.review

bench-learn: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.learn $(DATA) $(ARGS)

bench-archive: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.archive $(ARGS)

bench-backfill: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.backfill $(ARGS)

bench-bundles: $(VENV)/.with-dev $(VENV)/.with-local
	$(BIN)/python -m benchmarks.bundles $(ARGS)

bench-install: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks.install

bench-accuracy: $(VENV)/.with-dev $(VENV)/.with-local $(PEERS)/.ready
	$(PEERS)/bin/python -m benchmarks.accuracy $(ARGS)

pictures: $(VENV)/.with-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.pictures

# Pins every dependency at its newest version that fits, with no URLs.
constraints:
	rm -rf .services/pins && $(PYTHON) -m venv .services/pins
	.services/pins/bin/pip install -q ".[dev,fuzz,local,plots]"
	.services/pins/bin/pip freeze --exclude redraft > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "redraft needs Python 3.11 or newer: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# The examples are copied at install, so a change to one installs again.
$(VENV)/.with-%: pyproject.toml constraints.txt $(wildcard examples/*.* examples/*/*.pdf examples/*/*.txt) | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[$*]"
	@touch $@

# The peers live apart, so that their pins never decide ours.
$(PEERS)/.ready: benchmarks/peers.txt pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q -r benchmarks/peers.txt -e .
	@touch $@
