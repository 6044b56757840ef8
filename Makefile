# Each target makes the virtual environment that it needs, and makes it again when setup.cfg changes.
PYTHON ?= python3

.PHONY: demo test test-heavy test-samples test-versions reference bench

# Photos to training batches. DIR=folder uses your own photos.
demo: .venv/demo.installed
	.venv/bin/python examples/demo.py $(if $(DIR),"$(DIR)")

test: .venv/test.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest -q

# What needs torch, a model, a database server or minutes. SAMPLES=folder adds the public sample files.
test-heavy: .venv-heavy/heavy.installed
	SAMPLES="$(SAMPLES)" .venv-heavy/bin/pytest -q -m heavy --timeout 900

# Only the tests of the sample files: make test-samples SAMPLES=folder
test-samples: .venv-heavy/heavy.installed
	@test -d "$(SAMPLES)" || { echo "Give the folder of sample files as SAMPLES=folder."; exit 2; }
	SAMPLES="$(SAMPLES)" .venv-heavy/bin/pytest -q -m samples --timeout 900

# The quick tests on the other Pythons, and on the lowest version of each dependency that setup.cfg allows.
test-versions: .venv-3.12/test.installed .venv-3.13/test.installed .venv-lowest/test.installed
	for installed in $^; do $$(dirname $$installed)/bin/pytest -q || exit; done

.venv-3.12/test.installed: PYTHON = PYENV_VERSION=3.12 python3.12
.venv-3.13/test.installed: PYTHON = PYENV_VERSION=3.13 python3.13
.venv-lowest/test.installed: PINS = --constraint build/lowest.txt
.venv-lowest/test.installed: build/lowest.txt

build/lowest.txt: setup.cfg
	mkdir -p build
	sed -nE 's/^ +([A-Za-z0-9._-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg > $@

reference: .venv-heavy/heavy.installed
	.venv-heavy/bin/python docs/write_reference.py

# Every benchmark, or those in ONLY="rows photos". It fails if a target is missed.
bench: .venv-bench/bench.installed .venv-ffmpeg $(foreach peer,jobs torchvision dali tensorflow,.venv-$(peer)/peers)
	LD_LIBRARY_PATH="$(CURDIR)/.venv-ffmpeg/lib" benchmarks/offline .venv-bench/bin/python -m benchmarks $(ONLY)

# These peers live apart, because they pin their own versions of pandas, pyarrow, torch or protobuf. Together: 8 GB.
.venv-jobs/peers: PEERS = ordeq==1.4.2 taipy-core==4.1.1 taipy-common==4.1.1 more-itertools cloudpickle filelock
.venv-torchvision/peers: PEERS = torch==2.14.1 torchvision==0.29.1
.venv-dali/peers: PEERS = nvidia-dali-cuda120==2.4.0 numpy
.venv-tensorflow/peers: PEERS = tensorflow-cpu==2.21.0
%/peers:
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PEERS)
	touch $@

# SPDL's decoder needs a recent FFmpeg.
.venv-ffmpeg:
	micromamba create -y -p "$(CURDIR)/$@" -c conda-forge ffmpeg

%.installed: setup.cfg
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PINS) --editable ".[$(*F)]"
	touch $@
