# Every target sets up what it needs, in .venv. CONTRIBUTING.md describes them.

PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PINS := pipeline/constraints.txt
PEERS := build/peers
# Each worker trains its own shared runs, so more than two save little.
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile

# The same top-level packages that setup.py finds.
PACKAGES := $(filter-out package_root benchmarks tests,$(subst /__init__.py,,$(wildcard */__init__.py)))
LINK_DIRECTORY := .venv/links/pixelrail
LINKS := $(addprefix $(LINK_DIRECTORY)/,$(PACKAGES))

.PHONY: demo setup test test-slow test-cluster lint format bench constraints FORCE

demo: setup
	$(BIN)/pixelrail demo

setup: .venv/.pipeline

test: .venv/.dev
	$(PYTEST)

test-slow: .venv/.dev
	$(PYTEST) -m slow

test-cluster: .venv/.dev
	tests/cluster/install.sh
	$(BIN)/pytest -m cluster

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: .venv/.dev $(PEERS)/.ready
	$(BIN)/python -m benchmarks --peers $(PEERS)/bin/python $(ARGS)

constraints: .venv/.pixelrail
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --no-annotate \
		--python-version $(PYTHON_VERSION) \
		--custom-compile-command 'make constraints' --output-file $(PINS) $(ARGS)

.venv/.python: .python-version $(if $(realpath $(BIN)/python$(PYTHON_VERSION)),,FORCE)
	PYTHON='$(PYTHON)' scripts/create_venv.sh
	@touch $@

# pip installs only what `pixelrail setup` itself imports. uv does the rest, many times faster.
.venv/.pixelrail: pyproject.toml setup.py .venv/.python $(LINK_DIRECTORY)/.linked
	$(PIP_INSTALL) -c $(PINS) click packaging rich uv
	$(PIP_INSTALL) --no-deps --editable .
	@touch $@

# pyright and mypy cannot follow the import hook of an editable install, but they read .pth files.
# This one adds a directory of symbolic links that has the layout of the installed package.
$(LINK_DIRECTORY)/.linked: .venv/.python $(if $(filter-out $(realpath $(LINKS)),$(realpath $(PACKAGES))),FORCE)
	mkdir -p $(@D)
	ln -sfn $(addprefix ../../../,$(PACKAGES) package_root/__init__.py package_root/py.typed) $(@D)
	echo ../../../links > .venv/lib/python$(PYTHON_VERSION)/site-packages/pixelrail-links.pth
	@touch $@

.venv/.pipeline: .venv/.pixelrail
	$(BIN)/pixelrail setup
	@touch $@

.venv/.dev: .venv/.pixelrail
	$(BIN)/pixelrail setup --dev
	@touch $@

$(PEERS)/.ready: benchmarks/peers/requirements.txt .venv/.python | .venv/.pixelrail
	$(BIN)/uv venv --clear --python $(BIN)/python $(PEERS)
	$(BIN)/uv pip install --python $(PEERS) --compile-bytecode --requirements $<
	@touch $@
