PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers
PHOTO ?= samples/cat.jpg
PAINTING ?= samples/style-mosaic.jpg

.PHONY: tutorial demo test lint bench

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@

demo: .venv/installed
	$(BIN)/cnnviz class --model lenet -o demo/digits.png --overwrite
	$(BIN)/cnnviz filter --layer conv4_1 -o demo/filters.png --overwrite
	$(BIN)/cnnviz dream samples/coffee.jpg -o demo/dream.png --overwrite
	$(BIN)/cnnviz style samples/cat.jpg samples/style-mosaic.jpg -o demo/style.png --overwrite

# Draws the tutorial's pictures by running its own commands.
tutorial: .venv/installed
	cd docs/tutorial && sed -n 's|^cnnviz .*|../../$(BIN)/& --overwrite|p' ../tutorial.md | sh -e

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers get an environment of their own, which sees our torch. Their pins are stale.
$(PEERS)/installed: .venv/installed
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet ipython decorator opencv-python-headless scikit-learn
	$(PEERS)/bin/python -m pip install --quiet --no-deps torch-lucent==0.1.8 kornia kornia_rs \
		dreamlens==0.1.1 torch-dreams==4.0.0 neural-style==0.5.7 neural-dream==0.0.4
	echo $(abspath .venv)/lib/python*/site-packages > "$$(echo $(PEERS)/lib/python*/site-packages)/torch.pth"
	touch $@

bench: $(PEERS)/installed
	$(BIN)/python benchmarks/race.py $(PEERS)/bin/python $(PHOTO) $(PAINTING)
