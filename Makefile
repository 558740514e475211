PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST = $(BIN)/pytest --numprocesses 2 --dist worksteal tests examples

# The tests' packages are compiled as they are imported, since most of their modules never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-thorough lint style docs

quickstart: .venv/installed
	run=$$($(BIN)/nextword fit --config pointer --trainer.max_epochs 5) && \
	$(BIN)/nextword test --ckpt_path $$run/best.ckpt && \
	$(BIN)/nextword generate --ckpt_path $$run/best.ckpt --prompt "The value of" --temperature 0.8

# mypy runs beside the tests, and its report follows theirs.
test test-thorough: style
	@report=$$(mktemp); $(BIN)/mypy > $$report 2>&1 & \
	$(PYTEST); tests=$$?; \
	wait $$!; types=$$?; \
	echo "mypy:"; cat $$report; rm $$report; \
	[ $$tests = 0 ] && [ $$types = 0 ]

test-thorough: PYTEST += --thorough

# The manual as a searchable site, in site/. The tests build it too, which checks its links.
docs: .venv/installed-$(EXTRAS)
	$(BIN)/mkdocs build

lint: style
	$(BIN)/mypy

style: .venv/installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt examples/nextword-qrnn/pyproject.toml | $(BIN)/python
	$(INSTALL) --no-compile --editable ".[$*]" --editable examples/nextword-qrnn
	touch $@ .venv/installed
