# Every target sets up what it needs in .venv, a working OpenCL runtime included.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
HAS_DEVICE := $(BIN)/python -W error::RuntimeWarning -c "import convsel; convsel.ConvolutionLayer().device"
POCL := apt-get update -q && apt-get install -y -q pocl-opencl-icd

.PHONY: demo test test-all lint docs bench cross
.PRECIOUS: .venv/%.installed

demo: .venv/examples.installed
	$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(PYTEST)

test-all: .venv/test.installed .venv/torch.installed .venv/examples.installed .venv/lint.installed \
  .venv/pipelines.installed
	$(PYTEST) -m ""

lint: .venv/lint.installed .venv/test.installed .venv/examples.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror cl_kernels/*/*.cl cl_kernels/*/*.h
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

bench: .venv/bench.installed .venv/pipelines.installed .venv/openvino.installed
	$(BIN)/python -m benchmarks.tables

# Without its dependencies, OpenVINO comes without its telemetry.
.venv/openvino.installed: .venv/runtime
	$(BIN)/python -m pip install -q --no-deps openvino
	touch $@

cross: .venv/test.installed .venv/lint.installed
	benchmarks/cross/roots.sh setup
	$(BIN)/python -m benchmarks.cross
	PATH="$(CURDIR)/$(BIN):$$PATH" benchmarks/cross/arm_tests.sh

.venv/pipelines.installed: .venv/runtime
	$(BIN)/python -m pip install -q -e ".[pipelines]"
	$(BIN)/python -m pip install -q --no-deps --ignore-requires-python rapidocr-onnxruntime==1.4.4
	touch $@

.venv/%.installed: .venv/runtime
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[cpu]"
	@$(HAS_DEVICE) 2>/dev/null \
	  || { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && $(POCL) && $(HAS_DEVICE); } \
	  || { echo "No OpenCL device works. Install PoCL; on Debian or Ubuntu:"; \
	       echo "  sudo apt-get install pocl-opencl-icd"; exit 1; }
	touch $@
