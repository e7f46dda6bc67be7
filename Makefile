BIN := .venv/bin
MIN_VERSION := $(shell cat .python-version)
BOX2D := .venv/box2d
INSTALL_FLAGS := --quiet -c constraints.txt
INSTALL := $(BIN)/pip install $(INSTALL_FLAGS)
# Compiling every library would take a minute. With --no-compile, Python has to keep what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

run_python = $(shell $1 -c 'import os, sys, sysconfig; $2' 2>/dev/null)
# An interpreter's version, or empty if it is too old or does not run.
get_version = $(call run_python,$1,v = sys.version_info[:2]; [*v] >= [*map(int, "$(MIN_VERSION)".split("."))] and print("%d.%d" % v))
# The command for a supported interpreter. A pyenv shim fails in this directory if pyenv lacks the version in
# .python-version, so it is also tried from /.
find_python = $(if $(call get_version,$1),$1,$(if $(call get_version,cd / && $1),$(call run_python,cd / && $1,print(sys.executable))))
find_program = $(shell command -v $1 >/dev/null && echo $1)

VENV_VERSION := $(call get_version,$(BIN)/python)
ifndef PYTHON
PYTHON := $(or $(call find_python,python3),$(call find_python,python$(MIN_VERSION)),$(call find_python,python3.15),python3)
# Keep an existing .venv whose Python is newer than the default.
ifneq ($(lastword $(sort $(VENV_VERSION) $(call get_version,$(PYTHON)))),$(call get_version,$(PYTHON)))
PYTHON := $(BIN)/python
endif
endif
override PYTHON := $(or $(call find_python,$(PYTHON)),\
	$(error $(PYTHON) does not run, or is older than Python $(MIN_VERSION). Install a newer one, or name it with PYTHON=))
VERSION := $(call get_version,$(PYTHON))

ifeq ($(origin CXX),default)
CXX := $(firstword $(foreach compiler,c++ g++ clang++,$(call find_program,$(compiler))) c++)
endif
check_build_tools = $(if $(call find_program,$(firstword $(CXX))),,\
	$(error Box2D is built from source, and the C++ compiler $(CXX) is missing. Install g++ or clang++, or name yours with CXX=))\
	$(if $(call run_python,$(PYTHON),os.stat(sysconfig.get_path("include") + "/Python.h"); print(1)),,\
	$(error Box2D is built from source, and Python.h is missing. On Debian or Ubuntu, install python$(VERSION)-dev))

.PHONY: train test lint warm-up box2d-wheel torch

train: .venv/.installed
	$(BIN)/sb3-lander train quick

test: .venv/.installed-dev
	$(MAKE) --no-print-directory -j2 lint warm-up
	$(BIN)/pytest -n 2 --dist worksteal

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy sb3_lander plugins

# Compile the libraries and the kernels once, in parallel with mypy, rather than in each pytest worker.
warm-up:
	$(BIN)/python -c 'from sb3_lander_plugins.dqn import AutoDQN; AutoDQN("MlpPolicy", "CartPole-v1").learn(1100)'
	-$(BIN)/pytest --collect-only -q >/dev/null

# Recreate a .venv that has another Python version.
ifneq ($(VENV_VERSION),$(VERSION))
.PHONY: $(BIN)/pip
CLEAR := --clear
endif

$(BIN)/pip:
	$(check_build_tools)
	$(PYTHON) -m venv $(CLEAR) .venv

# Building Box2D and installing torch each take a minute on one core, so they run in parallel.
.venv/.base: $(BIN)/pip constraints.txt
	$(check_build_tools)
	$(MAKE) --no-print-directory -j2 box2d-wheel torch
	$(INSTALL) $(BOX2D)/*.whl
	touch $@

# box2d-py runs swig without declaring it, so build it in an environment with swig, without pip's build isolation.
box2d-wheel:
	$(BIN)/python -m venv --clear $(BOX2D)
	$(BOX2D)/bin/pip install $(INSTALL_FLAGS) swig setuptools
	PATH="$$PWD/$(BOX2D)/bin:$$PATH" CXX="$(CXX)" pip wheel $(INSTALL_FLAGS) --no-build-isolation -w $(BOX2D) box2d-py

torch:
	$(INSTALL) --no-compile pip torch

.venv/.installed: pyproject.toml .venv/.base
	$(INSTALL) -e .
	touch $@

.venv/.installed-dev: pyproject.toml .venv/.base
	$(INSTALL) --no-compile -e ".[dev]"
	touch $@ .venv/.installed
