# Each target makes the virtual environment that it needs, and makes it again when setup.cfg changes.
PYTHON ?= python3

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
VENV = .venv

# Modules are compiled when they are first imported, not on installing. The tests start hundreds of interpreters, which
# would each compile them again if this were set.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs lint test test-heavy test-samples test-versions bench bench-free-threads

# Photos to training batches. DIR=folder uses your own photos.
demo: .venv/demo.installed
	.venv/bin/python examples/demo.py $(if $(DIR),"$(DIR)")

# The manual as a searchable site, in build/docs. A broken link fails it.
docs: .venv-docs/docs.installed
	.venv-docs/bin/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html."

# The quick tests run in parts, side by side, the longest first. The part "rest" has whatever no other part names.
PARTS = workers jobs language+training+observing cache+fingerprint+cli+ray io+storage rest
folders = $(addprefix tests/,$(subst +, ,$(1)))
in_parallel = $(MAKE) --no-print-directory --keep-going --jobs=$(JOBS) $(if $(filter output-sync,$(.FEATURES)),--output-sync)

test: .venv/test.installed
	@$(in_parallel) lint $(addprefix part-,$(PARTS))

lint: .venv/test.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

part-rest:
	$(VENV)/bin/pytest -q $(addprefix --ignore=,$(call folders,$(filter-out rest,$(PARTS))))
part-%:
	$(VENV)/bin/pytest -q $(call folders,$*)

# What needs torch, a model, a database server or minutes. SAMPLES=folder adds the public sample files.
test-heavy: .venv-heavy/heavy.installed
	SAMPLES="$(SAMPLES)" .venv-heavy/bin/pytest -q -m heavy --timeout 900

# Only the tests of the sample files: make test-samples SAMPLES=folder
test-samples: .venv-heavy/heavy.installed
	@test -d "$(SAMPLES)" || { echo "Give the folder of sample files as SAMPLES=folder."; exit 2; }
	SAMPLES="$(SAMPLES)" .venv-heavy/bin/pytest -q -m samples --timeout 900

# The quick tests on each Python, and on the lowest version of each dependency that setup.cfg allows. 3.14t is the
# free-threaded build. For only some of them: make test-versions VERSIONS="3.14 3.14t"
VERSIONS = 3.11 3.12 3.13 3.14 3.14t lowest
test-versions: $(addprefix test-on-,$(VERSIONS))

test-on-%: .venv-%/test.installed
	@$(in_parallel) VENV=.venv-$* $(addprefix part-,$(PARTS))
test-on-3.14t: .venv-3.14t/core.installed
	PYTHON_GIL=0 $(in_parallel) VENV=.venv-3.14t part-workers part-language+observing

# The Pythons come from conda-forge.
conda_python = micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D:/bin=)" --override-channels -c conda-forge
.venv-3.%/bin/python:
	$(conda_python) python=3.$* python-gil pip
.venv-3.14t/bin/python:
	$(conda_python) python=3.14 python-freethreading pip
$(foreach v,3.11 3.12 3.13 3.14,$(eval .venv-$v/test.installed: | .venv-$v/bin/python))

# simplejpeg and Polars have no wheels for the free-threaded build, so it gets only what these tests need.
.venv-3.14t/core.installed: setup.cfg | .venv-3.14t/bin/python
	sed -n '/^install_requires/,/^$$/{/^ /p;}' setup.cfg | grep -v simplejpeg > $(@D)/requirements.txt
	$(pip_install) -r $(@D)/requirements.txt hypothesis pandas pyarrow pytest pytest-timeout
	$(pip_install) --no-deps --editable .
	touch $@

.venv-lowest/test.installed: PINS = --constraint build/lowest.txt
.venv-lowest/test.installed: build/lowest.txt

build/lowest.txt: setup.cfg
	mkdir -p build
	sed -nE 's/^ +([A-Za-z0-9._-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg > $@

# Every benchmark, or those in ONLY="rows photos". It fails if a target is missed.
bench: .venv-bench/bench.installed .venv-bench/minilm .venv-ffmpeg $(foreach peer,jobs torchvision dali tensorflow,.venv-$(peer)/peers)
	LD_LIBRARY_PATH="$(CURDIR)/.venv-ffmpeg/lib" benchmarks/offline .venv-bench/bin/python -m benchmarks $(ONLY)

# Pure Python on two threads. It needs the free-threaded build and two idle cores.
bench-free-threads: .venv-3.14t/core.installed
	.venv-3.14t/bin/python -m benchmarks free_threads

# These peers live apart, because they pin their own versions of pandas, pyarrow, torch or protobuf. Together: 8 GB.
.venv-jobs/peers: PEERS = ordeq==1.4.2 taipy-core==4.1.1 taipy-common==4.1.1 more-itertools cloudpickle filelock
.venv-torchvision/peers: PEERS = torch==2.14.1 torchvision==0.29.1 torchaudio==2.11.1 soundfile
.venv-dali/peers: PEERS = nvidia-dali-cuda120==2.4.0 numpy
.venv-tensorflow/peers: PEERS = tensorflow-cpu==2.21.0
%/peers:
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PEERS)
	touch $@

# The benchmarks run without a network, so the model that they serve is downloaded first.
.venv-bench/minilm: .venv-bench/bench.installed
	.venv-bench/bin/python -c "from benchmarks.http_servers import load; load('MiniLM', may_download=True)"
	touch $@

# SPDL's decoder needs a recent FFmpeg.
.venv-ffmpeg:
	micromamba create -y -p "$(CURDIR)/$@" -c conda-forge ffmpeg

pip_install = $(@D)/bin/python -m pip install --quiet --no-compile

%.installed: setup.cfg
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(pip_install) $(PINS) --editable ".[$(*F)]"
	touch $@
