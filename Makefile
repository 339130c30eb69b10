PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
OLDEST_PYTHON := 3.10
NEWEST_PYTHON := 3.14
UNIT := -n auto --maxprocesses 4 --dist worksteal --ignore tests/browser
export PATH := $(BIN):$(PATH)

.PHONY: lab demo test lint unit lowest newest spawned freeze healthy checks-page

lab: .venv/lab.installed
	jupyter lab notebooks/01-train-yolov3.ipynb --ServerApp.root_dir=. $(LAB_FLAGS)

demo: .venv/lab.installed
	python -m batchscope.demo

test: lint unit notebooks browser

lint: .venv/test.installed
	ruff check .
	ruff format --check .
	python tests/widgets/lint_scripts.py
	mypy
	lint-imports

unit: .venv/test.installed
	pytest $(UNIT)

lowest newest: %: .venv-%/installed
	PATH="$(CURDIR)/.venv-$@/bin:$$PATH" .venv-$@/bin/python -m pytest $(UNIT) $(PYTEST_FLAGS)

# Workers start as they do on Windows and macOS.
spawned: .venv/test.installed
	BATCHSCOPE_START_METHOD=spawn python -m pytest $(UNIT) $(PYTEST_FLAGS)

healthy: .venv/test.installed
	BATCHSCOPE_SEEDS=3 pytest $(UNIT) tests/diagnosis/learning/test_healthy.py

checks-page: .venv/test.installed
	PYTHONPATH=tests:$$PYTHONPATH python -m manual.list_of_checks

# Has a released commit write its sample runs and its public API for the tests: make freeze RELEASE=7e9a265
freeze: .venv/test.installed
	test -n "$(RELEASE)"
	export=$$(mktemp -d) && git archive $(RELEASE) interactive widgets docs/api.md | tar -x -C $$export && \
		cd $$export && PYTHONPATH=$$export/interactive:$$export/widgets:$(CURDIR)/tests \
		python -m store.freeze $(CURDIR)/tests/store/formats/$(RELEASE) && rm -r $$export

.venv/lab.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e '.[lab,demo]'
	touch $@

# The browser tests also run on ipykernel 6.29, which gets a folder of its own. Many tests start a process,
# which would compile the source again where Python is told to write no bytecode.
.venv/test.installed: .venv/lab.installed
	$(BIN)/python -m pip install -e '.[test]'
	$(BIN)/python -m pip install --upgrade --no-deps --target .venv/ipykernel-6 'ipykernel==6.29.*' nest_asyncio
	$(BIN)/python -m compileall -q interactive widgets
	touch $@

.venv-lowest/installed: pyproject.toml tests/lowest.py
	test -x $(@D)/bin/python || micromamba create -y -p $(CURDIR)/$(@D) -c conda-forge python=$(OLDEST_PYTHON) pip tomli
	$(@D)/bin/python tests/lowest.py > $(@D)/requirements.txt
	$(@D)/bin/python -m pip install -r $(@D)/requirements.txt -e .
	touch $@

.venv-newest/installed: pyproject.toml
	test -x $(@D)/bin/python || micromamba create -y -p $(CURDIR)/$(@D) -c conda-forge python=$(NEWEST_PYTHON) pip
	$(@D)/bin/python -m pip install -e '.[lab,demo,test]'
	touch $@

include tests/browser/rules.mk benchmarks/rules.mk
