# Every target first sets up .venv from requirements.txt. All it takes is Python 3.14 or later.
PYTHON ?= python3
# The peers keep to this version: nutpie, and h5py for Keras, have no build for a later one.
PINNED := $(shell cat .python-version)
PORT ?= 8000
BIN := .venv/bin
READY := .venv/ready
PEERS := .venv-peers
BENCH := .venv-bench
NODE := node_modules/ready
CHAPTERS := $(sort $(wildcard book/*.ipynb book/reference/*.ipynb))
ONLY ?= $(CHAPTERS)

# The matrices here are small, so threads only get in the way of the parallel tests.
export OMP_NUM_THREADS := 1
export OPENBLAS_NUM_THREADS := 1

.PHONY: book test test-exhaustive test-package test-site test-peers bench lint serve refresh lock clean

# Execute every chapter and build the site in _build/html. Any warning fails the build.
# With npm on PATH the site gets its own copy of Pyodide, for the playground.
book: $(READY) $(if $(shell command -v npm),$(NODE))
	rm -rf _build
	$(BIN)/jupyter-book build . --all -W -n --keep-going

# loadscope keeps the cells of a notebook together, in one kernel.
test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadscope --doctest-modules --nbval --nbval-current-env \
		-m "not exhaustive" $(CHAPTERS) tests mlemap

# Run the tests that `make test` omits: mutations of every step in the book, slow comparisons and long sweeps.
test-exhaustive: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadscope -m exhaustive tests

# Open every page in Chromium. The site is _build/html, built first if there is none, or the directory that SITE names.
test-site: $(READY) $(NODE)
	@test -n "$(SITE)" -o -f _build/html/index.html || $(MAKE) book
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup tests/site

# Pass the converted settings to PyTorch, Keras and R's glmnet (Debian: r-cran-glmnet). Readers need none of them.
test-peers: $(PEERS)/ready
	$(PEERS)/bin/python -m pytest -q tests/peers

# Install the wheel, and the repository by git, with $(PYTHON), and run the unit tests outside the checkout.
test-package: | $(BIN)/uv
	tools/test_package.sh $(PYTHON) $(BIN)/uv

# Time mlemap beside its peers: every part, or one with PART=fits, or some of its cases with PART="fits lasso".
bench: $(READY) $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/run.py $(PART)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Show the site on localhost, building it first if there is none.
serve: $(READY)
	@test -f _build/html/index.html || $(MAKE) book
	$(BIN)/python -m http.server $(PORT) --bind 127.0.0.1 --directory _build/html

# Store new outputs after a deliberate change: in every chapter, or with ONLY=book/NN-name.ipynb in one.
refresh: $(READY)
	$(BIN)/python tools/refresh.py $(ONLY)

# Pin the dependency groups of pyproject.toml for every platform. Existing pins are kept, unless UPGRADE=1.
COMPILE = $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version $(PINNED) --no-annotate \
	$(if $(UPGRADE),--upgrade) --custom-compile-command "make lock"
lock: | $(BIN)/uv
	$(COMPILE) --group dev -o requirements.txt
	$(COMPILE) --group peers -o tests/peers/requirements.txt
	$(COMPILE) --group benchmarks -o benchmarks/requirements.txt

clean:
	rm -rf _build

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or later is needed: try make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv

$(READY): requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.txt --editable .
	touch $@

$(NODE): package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
	touch $@

$(PEERS)/ready: tests/peers/requirements.txt
$(BENCH)/ready: benchmarks/requirements.txt
$(PEERS)/ready $(BENCH)/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(PINNED) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $(filter %.txt,$^) --editable .
	touch $@
