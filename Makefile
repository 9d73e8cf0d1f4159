PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist loadgroup
STDLIB = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('stdlib'))")

.PHONY: demo test test-fast coverage test-gpu lint docs install bench bench-gpu

demo: install
	$(BIN)/treeembed clones "$(STDLIB)" --skip-tests --report demo.html | head -n 24

test: install
	$(PYTEST)

test-fast: install
	$(PYTEST) -m "not slow"

coverage: install
	$(PYTEST) --cov --cov-report=term --cov-report=html

test-gpu: install
	TREEEMBED_REQUIRE_GPU=1 $(BIN)/python -m pytest -q tests/gpu

bench-gpu: install
	$(BIN)/python -m benchmarks.gpu $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate_api.py > docs/api.md
	$(BIN)/treeembed run --schema > jobs/schema.json

# make bench ARGS="--treebanks DIR --repositories DIR"
bench: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

.venv/installed-benchmarks: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[benchmarks]"
	touch $@
