PYTHON ?= python3
# More than the cores of a small machine, since many tests only wait for Kafka.
WORKERS ?= 6
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: demo test lint install docs kafka benchmarks pins

demo: .venv/.base
	$(BIN)/ketflow demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.dev

docs: .venv/.base
	$(BIN)/python -m tools.settings_page

kafka:
	$(PYTHON) tools/kafka/broker.py $(if $(NODES),--nodes $(NODES))

benchmarks: .venv/.bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ARGS)

# Needs uv. The result names packages and versions only, so it works with any index.
pins:
	uv pip compile pyproject.toml --extra bench --universal --python-version 3.11 \
		--no-header --no-annotate --no-emit-package ketflow --quiet -o constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("ketflow needs Python 3.11 or later; name one with PYTHON=" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing ketflow into .venv"
	$(INSTALL) . --no-compile
	@# Bytecode, but for the libraries' own tests and plotly's classes: that would take 60 MB.
	@$(BIN)/python -m compileall -qq -j 0 -x 'site-packages/(.*/tests|plotly)/' .venv/lib
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing ketflow and its $* tools into .venv"
	$(INSTALL) '.[$*]'
	@touch $@ .venv/.base
