# The demo, tests, benchmarks and lints. docs/testing.md says what each needs.

SLURM ?= 22.05
SLURMS ?= 22.05 24.11 26.05
# The test cluster needs root; everything else is done as the caller.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env
CLUSTER_ENV = GPU_MEM_BUILD_DIR=$(abspath $(BUILD)) SLURM_PREFIX=$(SLURM_PREFIX) SLURM_PLUGIN_DIR=$(STOCK_PLUGINDIR)
TEST_PROGRAMS := $(addprefix $(BUILD_ROOT)/test/,gpu-client check-cap check-discovery driver-rules measure-use simulated-kfd time-calls)
SIMULATED := $(addprefix $(BUILD_ROOT)/test/,libnvidia-ml.so.1 libcuda.so.1 libhsa-runtime64.so.1 libdmem.so)
PYTHON_ENV := build/python
WORKFLOW_ENV := build/workflow-tools

.PHONY: demo test bench test-valgrind test-upgrade test-tools test-matrix test-compose test-driver \
	test-containers test-cgroup-v2 test-workflows test-monitoring cluster cluster-down abi-check lint

test-tools: all $(SIMULATED) $(TEST_PROGRAMS)

$(BUILD_ROOT)/test/driver.a: $(call sources,test-gpu/simulated-driver)
	$(CARGO_BUILD) --release --package simulated-driver
	install -D -m 644 $(RELEASE)/libsimulated_driver.a $@

# Each library is the same code, with other exports.
%/libnvidia-ml.so.1: private EXPORTS := { global: nvml[A-Z]*;
%/libcuda.so.1: private EXPORTS := { global: cu[A-Z]*;
%/libhsa-runtime64.so.1: private EXPORTS := ROCR_1 { global: hsa_*;
%/libdmem.so: private EXPORTS := { global: open64; write;
%/libdmem.so: private ALIASES := -Wl,--defsym=open64=dmem_open64,--defsym=write=dmem_write
$(SIMULATED): $(BUILD_ROOT)/test/driver.a
	echo '$(EXPORTS) local: *; };' >$@.map
	$(CC) -shared -o $@ -Wl,--version-script=$@.map,--gc-sections,--strip-debug,-Bsymbolic \
		-Wl,-soname,$(@F),-z,nodelete,-u,cuInit $(ALIASES) $< -ldl -lm -pthread

$(TEST_PROGRAMS) &: $(SHARED_SOURCES) $(call sources,test-gpu/src)
	$(CARGO_BUILD) --release --package test-gpu
	install -D -t $(BUILD_ROOT)/test $(addprefix $(RELEASE)/,$(notdir $(TEST_PROGRAMS)))

# These start make again, as Slurm's version is known only once it is installed.
demo test bench test-valgrind test-upgrade test-workflows test-monitoring:
	scripts/install-deps build cluster $(filter test valgrind monitoring,$(@:test-%=%)) $(if $(filter bench,$@),database)
	$(MAKE) run-$@

run-demo run-bench: run-%: test-tools
	$(CARGO_BUILD) --package test-cluster --bin $*
	$(AS_ROOT) $(CLUSTER_ENV) $(CARGO_TARGET_DIR)/debug/$* $(BENCH)

UNIT_TESTS := cargo test --locked $(addprefix --package=gpu-mem-,inside ledger limits model state vendor watchdog) \
	--package sgpumem --package abi-check

# The unit tests are built on the cores that link-time optimization leaves idle.
# TEST=name runs only the guard and cluster tests whose names contain it. They mostly wait,
# so several run at once.
run-test:
	nice $(UNIT_TESTS) --no-run --quiet & $(MAKE) test-tools && wait $$!
	$(UNIT_TESTS)
	tests=$$(scripts/test-binary guard) && $(CLUSTER_ENV) $$tests $(TEST)
	tests=$$(scripts/test-binary scenarios) && $(AS_ROOT) $(CLUSTER_ENV) $$tests --test-threads=8 $(TEST)

run-test-valgrind: test-tools
	tests=$$(scripts/test-binary valgrind) && $(AS_ROOT) $(CLUSTER_ENV) $$tests --nocapture

run-test-monitoring: test-tools
	tests=$$(scripts/test-binary monitoring) && $(AS_ROOT) $(CLUSTER_ENV) $$tests

run-test-workflows: test-tools $(WORKFLOW_ENV)/ready
	tests=$$(scripts/test-binary tools) && $(AS_ROOT) $(CLUSTER_ENV) WORKFLOW_TOOLS_DIR=$(abspath $(WORKFLOW_ENV)) $$tests

# The releases whose jobs must outlive an upgrade. They are built from this repository's history.
FIRST_RELEASE := build/release-6ed6593
SECOND_RELEASE := build/release-3b96993
build/release-%/Makefile:
	mkdir -p $(@D)
	git archive --output=$(@D).tar $*
	tar -C $(@D) -xf $(@D).tar
	install -D -m 644 test-cluster/quick-build.toml $(@D)/.cargo/config.toml

run-test-upgrade: test-tools $(FIRST_RELEASE)/Makefile $(SECOND_RELEASE)/Makefile
	$(MAKE) -C $(FIRST_RELEASE) CARGO_TARGET_DIR=target
	$(MAKE) -C $(SECOND_RELEASE) CARGO_TARGET_DIR=target
	tests=$$(scripts/test-binary upgrade) && $(AS_ROOT) $(CLUSTER_ENV) \
		FIRST_RELEASE_BUILD_DIR=$(abspath $(FIRST_RELEASE)/$(BUILD)) \
		SECOND_RELEASE_BUILD_DIR=$(abspath $(SECOND_RELEASE)/$(BUILD)) $$tests

test-matrix:
	scripts/install-deps build docker
	test-cluster/docker/matrix $(SLURMS)

CONTAINER_TOOLS := build/container-tools
$(CONTAINER_TOOLS)/ready: test-cluster/docker/container-tools
	scripts/install-deps build conda test
	$< $(@D)

test-containers: $(CONTAINER_TOOLS)/ready
	scripts/install-deps build docker
	test-cluster/docker/containers $(CONTAINER_TOOLS) $(SLURMS)

test-cgroup-v2: $(CONTAINER_TOOLS)/ready
	scripts/install-deps build docker vm
	test-cluster/vm/run $(CONTAINER_TOOLS) $(SLURM)

test-compose cluster:
	scripts/install-deps build docker
	test-cluster/docker/cluster $(if $(filter cluster,$@),up,test) $(SLURM)

cluster-down:
	test-cluster/docker/cluster down

abi-check:
	cargo run --quiet --locked --package abi-check -- $(or $(SLURM_SOURCE),$(error Set SLURM_SOURCE to a Slurm source tree))

$(PYTHON_ENV)/ready: test-gpu/simulated-driver/tests/requirements.txt
$(WORKFLOW_ENV)/ready: test-cluster/tests/tools/requirements.txt
$(PYTHON_ENV)/ready $(WORKFLOW_ENV)/ready:
	scripts/install-deps python
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $^
	touch $@

# NVIDIA's real libcuda, in the newest build of each major version.
REAL_LIBCUDA := $(foreach major,12 13,build/cuda-$(major)/cuda-compat/libcuda.so.1)
build/cuda-%/cuda-compat/libcuda.so.1:
	scripts/install-deps conda
	micromamba create --quiet --yes --prefix $(abspath build/cuda-$*) --channel conda-forge 'cuda-compat=$*'

build/rocm/ready: test-cluster/docker/rocm
	scripts/install-deps docker
	$< $(@D)

test-driver: $(PYTHON_ENV)/ready $(SIMULATED) $(REAL_LIBCUDA) build/rocm/ready build/common/sgpumem build/common/libgpu_mem_guard.so
	$(PYTHON_ENV)/bin/python -B test-gpu/simulated-driver/tests/test_with_nvidias_clients.py
	$(PYTHON_ENV)/bin/python -B crates/guard/tests/test_with_real_libcuda.py
	$(PYTHON_ENV)/bin/python -B crates/guard/tests/test_against_nvidias_headers.py
	$(PYTHON_ENV)/bin/python -B crates/guard/tests/test_with_real_hip.py

CARGO_DENY := build/cargo-deny/bin/cargo-deny
$(CARGO_DENY):
	scripts/install-deps conda
	micromamba create --quiet --yes --prefix $(abspath build/cargo-deny) --channel conda-forge cargo-deny=0.19

lint: $(PYTHON_ENV)/ready $(CARGO_DENY) lint-kit
	scripts/install-deps build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO_DENY) --workspace --locked check licenses sources bans
	git grep -lE '^#!/bin/(ba)?sh' -- ':!*.rs' ':!*.md' | xargs shellcheck
	$(PYTHON_ENV)/bin/ruff check --no-cache .
	$(PYTHON_ENV)/bin/ruff format --no-cache --check .
	cargo test --locked --package structure-check
	cargo run --locked --package structure-check
