PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
# Without cached bytecode, every start of the agent in a test compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install dev demo test test-kernel test-cluster test-prometheus test-ray test-mpi soak lint lock docs clean

install: .venv/.installed
dev: .venv/.dev

demo: install
	$(BIN)/slackwater demo

test: dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-kernel: dev
	SLACKWATER_REAL_KERNEL=scratch $(BIN)/pytest -q tests/conformance -k real
	$(BIN)/pytest -q tests/kernel $(ARGS)

test-cluster: dev
	$(BIN)/pytest -q tests/cluster $(ARGS)

# A real Prometheus and a real browser, both Debian's.
test-prometheus: dev
	$(BIN)/pytest -q tests/prometheus $(ARGS)

# SEEDS runs on each fake kernel. CI takes a few; the default takes some minutes.
SEEDS ?= 40
soak: dev
	SLACKWATER_SOAK_SEEDS=$(SEEDS) $(BIN)/pytest -q tests/soak --show-capture=no $(ARGS)

# Optional: downloads Ray into an environment of its own.
test-ray: dev | $(UV)
	UV=$(UV) $(BIN)/pytest -q tests/ray $(ARGS)

# Optional: installs Open MPI and OpenSSH from conda-forge.
test-mpi: dev
	$(BIN)/pytest -q tests/mpi $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

LOCK := $(UV) pip compile -q --universal --python-version 3.11 --generate-hashes --no-header
lock: | $(UV)
	$(LOCK) pyproject.toml -o requirements.lock
	$(LOCK) pyproject.toml --extra plot --extra completion -c requirements.lock -o requirements-extras.lock
	$(LOCK) pyproject.toml --all-extras -c requirements-extras.lock -o requirements-dev.lock

docs: dev
	$(BIN)/python -m tests.support.reference >/dev/null

clean:
	rm -rf .venv .tools build dist

.tools/bin/uv:
	@$(PYTHON) -m venv .tools || \
	  { echo "make needs uv, or a Python with venv (Debian: apt install python3-venv)"; exit 1; }
	.tools/bin/pip install -q uv

# An older PYTHON is fine: uv then looks for one that pyproject.toml accepts.
$(BIN)/python: | $(UV)
	$(UV) venv -q --allow-existing --python '>=3.11' .venv

.venv/.installed: pyproject.toml requirements-extras.lock | $(BIN)/python $(UV)
	$(UV) pip install -q --python .venv --require-hashes -r requirements-extras.lock
	$(UV) pip install -q --python .venv --no-deps -e .
	@touch $@

.venv/.dev: .venv/.installed requirements-dev.lock
	$(UV) pip install -q --python .venv --require-hashes -r requirements-dev.lock
	@touch $@

# Further targets live beside what they build or run.
-include tests/node/targets.mk packaging/targets.mk benchmarks/targets.mk
