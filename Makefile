PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
PYTEST = $(VENV)/bin/python -m pytest -n 2 --dist loadfile

.PHONY: demo test test-slow test-all lint docs bench simulate mutate

# Tests start hundreds of processes, and without bytecode each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

demo: $(VENV)/.demo
	@$(VENV)/bin/python examples/demo.py

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

test-all: $(VENV)/.dev
	$(PYTEST)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Writes the pages that are made from the code, and builds the site in build/site.
docs: $(VENV)/.dev
	$(VENV)/bin/python -m manual
	$(VENV)/bin/mkdocs build

# The peers get an environment of their own, so that their pins never touch the tests'.
bench: $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python -m benchmarks.double_refund
	$(BENCH_VENV)/bin/python -m benchmarks.untrusted
	$(BENCH_VENV)/bin/python -m benchmarks.peers
	$(BENCH_VENV)/bin/python -m benchmarks.durable
	$(BENCH_VENV)/bin/python -m benchmarks.shapes
	$(BENCH_VENV)/bin/python -m benchmarks.service_load
	$(BENCH_VENV)/bin/python -m benchmarks.service_inbox
	$(BENCH_VENV)/bin/python -m benchmarks.growth
	$(BENCH_VENV)/bin/python -m benchmarks.scripts
	$(BENCH_VENV)/bin/python -m benchmarks.features

simulate: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.simulation

mutate: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.mutation

%/.pip:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet "pip>=25.1"
	touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.pip
	$(VENV)/bin/python -m pip install --quiet --editable ".[scripts,service,openai,anthropic,gemini,bedrock]"
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.pip
	$(VENV)/bin/python -m pip install --quiet --no-compile --group dev \
		--editable ".[all,litellm,langchain,pydantic-ai,openai-agents]"
	touch $@

$(BENCH_VENV)/.bench: pyproject.toml $(BENCH_VENV)/.pip
	$(BENCH_VENV)/bin/python -m pip install --quiet --group peers --editable ".[openai,gemini,postgres,scripts,service]"
	$(BENCH_VENV)/bin/python -m compileall -q src
	touch $@
