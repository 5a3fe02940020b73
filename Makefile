PYTHON ?= python3
# DVC's stages call `python`, so the environment has to come first on the path.
RUN = PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: demo test test-fast lint lowest docs gpu

demo: .venv/.pipeline
	@git rev-parse --git-dir >/dev/null 2>&1 || $(RUN) dvc config --local core.no_scm true
	$(RUN) dvc repro
	$(RUN) stream-store emit demo --seed 0 --root data

test: .venv/.installed
	$(RUN) OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist worksteal

test-fast: .venv/.installed
	$(RUN) OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist worksteal -m "not e2e and not slow"

lint: .venv/.installed
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) lint-imports --no-cache
	$(RUN) mypy

# The loader's and the command's tests, with the plain install's lowest versions first on the path.
PLAIN_TESTS = commands/test_commands store/test_networks store/test_remote store/test_store \
	streams/test_golden streams/test_groups streams/test_scenarios streams/test_streams
lowest: .venv/.installed
	rm -rf .venv/lowest
	$(RUN) python .ci/lowest.py > .venv/lowest.txt
	$(RUN) pip install --quiet --no-compile --no-warn-conflicts --target .venv/lowest -r .venv/lowest.txt
	$(RUN) PYTHONPATH="$(CURDIR)/.venv/lowest" OMP_NUM_THREADS=1 pytest --numprocesses 2 \
		$(PLAIN_TESTS:%=tests/%.py)

docs: .venv/.installed
	$(RUN) python docs/collect.py
	$(RUN) zensical build --clean --strict

# Compiling every module of every package would take most of the time. Python compiles those it
# uses, once, unless a variable that many containers set forbids it to keep them.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = $(PYTHON) -m venv .venv && .venv/bin/python -m pip install --no-compile --editable

.venv/.pipeline: pyproject.toml
	$(INSTALL) ".[pipeline]"
	touch $@

.venv/.installed: pyproject.toml
	$(INSTALL) ".[pipeline,baselines,ray,s3,dev]"
	touch $@ .venv/.pipeline

# Needs a real GPU, but no network: the models have random weights of the real shapes.
gpu: .venv/.installed
	$(RUN) HF_HUB_OFFLINE=1 pytest -m gpu --real-gpu
	$(RUN) HF_HUB_OFFLINE=1 python benchmarks/gpu.py
