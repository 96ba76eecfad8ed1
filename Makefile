# Each target first does whatever set-up is missing. ARGS is passed on: make run ARGS="--port 7451"
BIN := .venv/bin
MARKS := not slow
unexport PYTHONDONTWRITEBYTECODE # .venv is compiled as it is used

.PHONY: run up down test test-all test-cluster lint bench soak fuzz environment

run: environment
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
	$(BIN)/pytest --runtime kubernetes -m '$(MARKS)' $(or $(ARGS),tests/runtimes tests/cluster)

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: environment
	@bash scripts/system.sh --tests
	$(BIN)/python -m tests.soak $(ARGS)

bench: environment
	@bash scripts/system.sh --bench
	@$(BIN)/pip install --quiet -c requirements.lock -e '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: environment
	@$(BIN)/pip install --quiet -c requirements.lock -e '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

environment:
	@bash scripts/environment.sh
