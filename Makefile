PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs gallery bench gpu

demo: $(VENV)/.base
	$(BIN)/halfstep demo

# Most of the tests' time is JAX's compilation, which takes a third less without LLVM's optimizations.
test: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 JAX_DISABLE_MOST_OPTIMIZATIONS=1 \
		$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test
	$(BIN)/mkdocs build -q

gallery: $(VENV)/.test
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python docs/build_gallery.py $(ONLY)

bench: $(VENV)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ONLY)

gpu: $(VENV)/.bench
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -q -m gpu
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python benchmarks/run.py \
		gpu-game gpu-stencil gpu-adam torch-gpu

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(BIN)/pip install -q -e ".[jax,torch,test]"
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(BIN)/pip install -q -e ".[bench]"
	touch $@
