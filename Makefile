PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, which should not each compile their imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-benchmarks lint kernels lowest

demo: $(VENV)/.examples
	$(BIN)/voidps run configs/digits.yaml

# Many tests wait for other processes, so three at a time keep two cores busy.
test: $(VENV)/.dev
	$(MAKE) --no-print-directory --jobs 3 lint kernels $(VENV)/.bytecode
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore tests/benchmarks

# Every row of every benchmark at a tiny size. That tests the benchmarks rather than voidps.
test-benchmarks: kernels
	$(BIN)/pytest -q -n 3 --dist worksteal tests/benchmarks

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two compile once what many processes would else compile at the same time.
kernels: $(VENV)/.dev
	$(BIN)/python -m tests.warm_up

$(VENV)/.bytecode: $(VENV)/.dev
	$(BIN)/pytest --collect-only -q | tail -n 1
	touch $@

# The main job and the file formats on the oldest versions that pyproject.toml allows.
LOWEST := build/lowest
lowest: export NUMBA_CACHE_DIR = $(abspath $(LOWEST))/kernels
lowest: INSTALL = $(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python \
	$(addprefix --default-index ,$(PIP_INDEX_URL))
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(INSTALL) --resolution lowest-direct --editable ".[examples,gensim,ray,tensorboard]"
	$(INSTALL) "smart_open[zst]" httpx hypothesis psutil pytest pytest-asyncio pytest-timeout pytest-xdist
	$(LOWEST)/bin/voidps run configs/digits.yaml --set output=../$(LOWEST)/digits
	$(LOWEST)/bin/pytest -q -n 2 tests/cli tests/config tests/wire tests/examples/test_serving.py \
		tests/launch/test_ray.py tests/launch/test_run.py tests/launch/test_shipping.py \
		tests/node/test_checkpoints.py tests/node/test_metrics.py tests/release/test_interrupted_runs.py \
		tests/word2vec/test_command.py tests/word2vec/test_corpus.py tests/word2vec/test_vector_files.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The demo has its own stamp, so that it does not wait for PyTorch and Ray.
$(VENV)/.examples: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[examples]"
	touch $@

# uv installs these in a tenth of pip's time, but does not read pip's variables by itself.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]" \
		$(addprefix --default-index ,$(PIP_INDEX_URL)) $(addprefix --find-links ,$(PIP_FIND_LINKS))
	touch $@
