# Each target first does whatever set-up is missing. ARGS is passed on: make run ARGS="--port 7451"
BIN := .venv/bin
MARKS := not slow
ENGINES := overlay2,containerd,podman,rootless
ENGINE_TESTS := tests/engines tests/lifecycle tests/guest/test_limits.py tests/guest/snapshot tests/service/test_peek.py tests/service/fleet/test_templates.py \
	tests/runtimes/test_contract.py \
	tests/network/test_programs.py tests/network/test_redirect.py tests/network/test_helper.py
TOOLBOX_IMAGE = --image "$$($(BIN)/python -c 'from tests.support import images; print(images.toolbox())')"
# With ENGINE=overlay2, `soak` and `bench` run on that engine. It has no network, so their images are copied to it.
ON_ENGINE = $(if $(ENGINE),$(BIN)/python -m tests.engines $(1) $(ENGINE))
CLUSTER_TESTS := tests/runtimes tests/cluster tests/network/test_programs.py
BENCH_IMAGE = --image "$$($(BIN)/python -c 'from benchmarks import peers; print(peers.image())')"
unexport PYTHONDONTWRITEBYTECODE # .venv is compiled as it is used

.PHONY: run up down test test-all test-cluster test-engines lint bench soak fuzz environment

run:
	@bash scripts/environment.sh --no-dev
	@bash scripts/system.sh
	@exec $(BIN)/sandboxd serve $(ARGS)

up:
	@bash scripts/system.sh --compose
	@bash scripts/up.sh $(ARGS)

down:
	@bash scripts/compose.sh down $(ARGS)

test: environment
	@bash scripts/system.sh --tests
	$(BIN)/pytest -n 3 --dist worksteal -m '$(MARKS)' $(ARGS)

test-all:
	@$(MAKE) test test-cluster MARKS=

test-cluster: environment
	@bash scripts/system.sh --cluster
	$(BIN)/pytest --runtime kubernetes -m '$(MARKS)' $(or $(ARGS),$(CLUSTER_TESTS))

test-engines: environment
	@bash scripts/system.sh --engines
	$(BIN)/python -m tests.engines $(if $(ARGS),,$(TOOLBOX_IMAGE)) $(ENGINES) $(BIN)/pytest -n 3 --dist worksteal $(or $(ARGS),$(ENGINE_TESTS))
ifndef ARGS
	$(BIN)/python -m tests.engines no-cpu $(BIN)/pytest tests/engines/test_kinds.py
	$(BIN)/pytest tests/vm
endif

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: environment
	@bash scripts/system.sh $(if $(ENGINE),--engines,--tests)
	$(call ON_ENGINE) $(BIN)/python -m tests.soak $(ARGS)

bench: environment
	@bash scripts/system.sh --bench
	@$(if $(ENGINE),bash scripts/system.sh --engines)
	@$(BIN)/pip install --quiet -c requirements.lock -e '.[bench]'
	@$(BIN)/python -c 'from tests.support import sdks; sdks.install("e2b")' # now, since ENGINE has no network
	$(call ON_ENGINE,$(BENCH_IMAGE)) $(BIN)/python -m benchmarks $(ARGS)

fuzz: environment
	@$(BIN)/pip install --quiet -c requirements.lock -e '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

environment:
	@bash scripts/environment.sh
