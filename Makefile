# Each target first fetches what it lacks, into .venv and the user's cache.
PYTHON ?= python3
VENV := .venv
UV := $(VENV)/bin/uv
APE_PLUGIN := contracts/ape-plugin
APE_VENV := $(VENV)/ape
# Twice the cores, because integration tests spend much of their time waiting.
WORKERS ?= $(shell $(VENV)/bin/python -c "import os; print(min(2 * os.process_cpu_count(), 8))")
# A module stays on one worker, so its module-scoped fixtures start once.
PYTEST := $(VENV)/bin/pytest --dist loadfile --no-loadscope-reorder
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test test-contracts test-python test-unit bench lint pin
.PHONY: prerequisites-build prerequisites-test prerequisites-bench

demo: $(VENV)/.product
	$(VENV)/bin/skillauditor demo $(if $(SKILL),"$(SKILL)")

test: prerequisites-test lint
	$(MAKE) --no-print-directory --jobs 2 test-contracts test-python

# The output is printed at the end, so that it does not mix with pytest's.
test-contracts: $(VENV)/.development
	$(VENV)/bin/python contracts/build.py --check
	output=$$($(VENV)/bin/ape test 2>&1); status=$$?; printf '\n%s\n' "$$output"; exit $$status

test-python: $(VENV)/.development
	$(PYTEST) --numprocesses $(WORKERS) --cov

test-unit: $(VENV)/.development
	$(PYTEST) --numprocesses logical -m "not integration"

# As in: make bench BENCH="verifier --large"
bench: prerequisites-bench $(VENV)/.development
	$(VENV)/bin/python -m benchmarks $(BENCH)

lint: $(VENV)/.development
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

prerequisites-build prerequisites-test prerequisites-bench:
	@PYTHON="$(PYTHON)" VENV="$(abspath $(VENV))" deploy/prerequisites.sh $(@:prerequisites-%=%)

# After changing a dependency. `make pin PIN=--upgrade` moves to the latest releases.
COMPILE = $(UV) pip compile --quiet --universal --python $(VENV) --no-annotate \
	--custom-compile-command "make pin" $(PIN)
pin: $(UV)
	$(COMPILE) --all-extras --group dev pyproject.toml --output-file requirements-dev.txt
	$(COMPILE) --override $(APE_PLUGIN)/overrides.txt $(APE_PLUGIN)/pyproject.toml \
		--output-file $(APE_PLUGIN)/requirements.txt

$(UV): | prerequisites-build
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet "uv>=0.14,<1"

INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(VENV) --constraint requirements-dev.txt

$(VENV)/.product: pyproject.toml requirements-dev.txt | $(UV)
	$(INSTALL) --editable ".[fetch]"
	touch $@

$(VENV)/.development: $(VENV)/.product $(APE_VENV)/.installed
	$(INSTALL) --requirement requirements-dev.txt
	touch $@

# The link makes plain `ape` work while .venv is active.
$(APE_VENV)/.installed: $(APE_PLUGIN)/pyproject.toml $(APE_PLUGIN)/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(VENV)/bin/python $(APE_VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(APE_VENV) --no-deps \
		--requirement $(APE_PLUGIN)/requirements.txt --editable $(APE_PLUGIN) --editable .
	ln -sf ../ape/bin/ape $(VENV)/bin/ape
	touch $@
