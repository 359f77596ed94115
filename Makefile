# Each target sets up what it needs.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q
STORES ?= redis sentinel cluster sqlite postgresql postgresql-v1 standby standby-v1 sync-standby sync-standby-v1 etcd
# Many tests wait out a lease, so three workers keep two cores busy.
PARALLEL := -n 3 --dist loadfile

.PHONY: run test lint test-stores test-sdks test-packaging test-monitoring test-differential test-behind-daprd e2e bench chaos soak lock

run: .venv/.run
	$(BIN)/statecar run $(ARGS)

test: .venv/.test redis
	$(PYTEST) $(PARALLEL)

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-stores: .venv/.all redis
	$(PYTEST) $(PARALLEL) tests/stores

test-sdks: .venv/.test redis
	$(PYTEST) $(PARALLEL) tests/sdks tests/clients

test-packaging: .venv/.test
	$(PYTEST) tests/packaging

test-monitoring: .venv/.test redis
	$(PYTEST) tests/monitoring

test-differential: .venv/.test redis
	@test -x "$(DAPRD)" || { echo "set DAPRD to the path of a daprd"; exit 1; }
	$(PYTEST) tests/differential

test-behind-daprd: .venv/.all redis
	@test -x "$(DAPRD)" -a -x "$(PLACEMENT)" -a -d "$(QUICKSTARTS)" || { echo "set DAPRD, PLACEMENT and QUICKSTARTS"; exit 1; }
	$(PYTEST) tests/behind_daprd

e2e: .venv/.test
	scripts/e2e

bench: .venv/.test redis
	$(BIN)/python -m compileall -q sidecar
	$(BIN)/python -m benchmarks.speed $(ARGS)

chaos: .venv/.all redis
	for store in $(STORES); do $(BIN)/python -m tests.chaos --store $$store $(ARGS) || exit; done

soak: .venv/.test redis
	$(BIN)/python -m benchmarks.soak $(ARGS)

lock: $(BIN)/uv
	scripts/lock

.PHONY: redis
redis: .venv/.test
	@command -v redis-server >/dev/null || $(BIN)/python -m tests.support.redis_server

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.PRECIOUS: .venv/.%
.venv/.%: requirements/%.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r $< -e .
	$(BIN)/python -m compileall -q sidecar operator
	@touch $@
