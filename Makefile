PYTHON ?= python3
REAL_DATA ?= ../shared/data
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

.PHONY: run install install-text test test-stress lint docs demo bench openapi

run: .venv/.service ## Serve on 127.0.0.1:8000; options go in ARGS, as in ARGS="--port 9000"
	$(BIN)/demur serve $(ARGS)

install: .venv/.service

install-text: .venv/.service
	$(INSTALL) --editable '.[text]'

test: .venv/.development
	$(PYTEST) -m 'not stress' $(ARGS)

test-stress: .venv/.development ## The slow tests that kill, starve, flood or fuzz a real server
	$(PYTEST) -m stress $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.development ## Build the site in site/; a broken link or anchor fails it
	$(BIN)/mkdocs build --strict

demo: .venv/.service ## In a terminal, or with ARGS=--ui, it ends by serving the page
	$(BIN)/python examples/digits_demo.py $(ARGS)

bench: .venv/.service .venv-bench/.peers .venv-mlserver/.peers .venv-litellm/.peers ## The timings come last, and need a quiet machine
	PYTHONPATH=examples $(BIN)/python benchmarks/failure_alarm.py $(REAL_DATA)
	$(BIN)/python benchmarks/chance_wrong.py $(REAL_DATA)
	$(BIN)/python benchmarks/language.py $(REAL_DATA)
	$(BIN)/python benchmarks/detection_gate.py $(REAL_DATA)
	.venv-bench/bin/python benchmarks/outer_boxes.py $(REAL_DATA)
	PYTHONPATH=core .venv-bench/bin/python benchmarks/answer_rate.py $(REAL_DATA)
	.venv-bench/bin/python benchmarks/tightness.py $(REAL_DATA)
	$(BIN)/python benchmarks/few_labels.py $(REAL_DATA)
	$(BIN)/python benchmarks/promises.py $(REAL_DATA)
	$(BIN)/python benchmarks/drift.py $(REAL_DATA)
	.venv-bench/bin/python benchmarks/drift_peer.py $(REAL_DATA)
	PYTHONPATH=examples $(BIN)/python benchmarks/serving.py
	PYTHONPATH=core:examples .venv-bench/bin/python benchmarks/kernel.py
	PYTHONPATH=examples $(BIN)/python benchmarks/large_jobs.py
	PYTHONPATH=examples $(BIN)/python benchmarks/peak_memory.py
	PYTHONPATH=examples $(BIN)/python benchmarks/small_calls.py
	PYTHONPATH=examples $(BIN)/python benchmarks/arrays.py
	PYTHONPATH=examples $(BIN)/python benchmarks/pixel_speed.py
	PYTHONPATH=examples $(BIN)/python benchmarks/every_kind.py
	PYTHONPATH=examples $(BIN)/python benchmarks/audit.py
	PYTHONPATH=examples $(BIN)/python benchmarks/adaptive_cost.py
	PYTHONPATH=examples $(BIN)/python benchmarks/footprint.py
	PYTHONPATH=examples $(BIN)/python benchmarks/sample_scaling.py
	PYTHONPATH=examples $(BIN)/python benchmarks/isolation.py
	PYTHONPATH=examples $(BIN)/python benchmarks/pages.py
	PYTHONPATH=examples $(BIN)/python benchmarks/flood.py
	PYTHONPATH=examples $(BIN)/python benchmarks/load.py
	PYTHONPATH=examples $(BIN)/python benchmarks/gateway.py
	$(BIN)/python benchmarks/report_scaling.py
	PYTHONPATH=examples $(BIN)/python benchmarks/learned.py $(REAL_DATA)
	.venv-bench/bin/python benchmarks/segmentation.py $(REAL_DATA)
	PYTHONPATH=core:examples .venv-bench/bin/python benchmarks/detection_speed.py $(REAL_DATA)

openapi: .venv/.service
	$(BIN)/demur openapi > openapi/openapi.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.service: pyproject.toml client/pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; torch makes the first time take a few minutes."
	$(INSTALL) --editable . --editable client
	@touch $@

.venv/.development: .venv/.service
	$(INSTALL) --editable '.[dev]'
	@touch $@

# The libraries that Demur is compared with stay out of its own environment.
# DeepLUQ and puncc ask for older libraries than the others admit, and run on the newer ones.
.venv-bench/.peers: benchmarks/requirements.txt pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --constraint constraints.txt --requirement $< --editable .
	.venv-bench/bin/python -m pip install --quiet --no-deps deepluq==0.1.5 puncc==0.9.3
	@touch $@

.venv-litellm/.peers:
	$(PYTHON) -m venv .venv-litellm
	.venv-litellm/bin/python -m pip install --quiet 'litellm[proxy]==1.108.22'
	@touch $@

# MLServer pins an older FastAPI, and pip finds no OpenTelemetry packages that agree unless it is told which.
.venv-mlserver/.peers:
	$(PYTHON) -m venv .venv-mlserver
	.venv-mlserver/bin/python -m pip install --quiet mlserver==1.7.0 \
		opentelemetry-instrumentation-fastapi==0.55b1 opentelemetry-instrumentation-grpc==0.55b1
	@touch $@
