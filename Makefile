PREFIX ?= /usr/local
SLURM_INCLUDE_DIR ?= /usr/include
STOCK_PLUGINDIR = $(shell scripts/slurm-plugin-dir)
PLUGINDIR ?= $(STOCK_PLUGINDIR)
CARGO_TARGET_DIR ?= target
export SLURM_INCLUDE_DIR CARGO_TARGET_DIR

# Slurm loads only plugins built for its exact version, so each version has a folder.
SLURM_VERSION := $(shell scripts/slurm-version $(SLURM_INCLUDE_DIR))
BUILD := build/$(or $(SLURM_VERSION),no-slurm)
RELEASE := $(CARGO_TARGET_DIR)/release
PLUGINS := gres_gpu_mem.so job_submit_gpu_mem.so cli_filter_gpu_mem.so
SOURCES := Cargo.toml Cargo.lock build.rs plugin-stub/accessors.c \
	$(shell find src crates slurm-headers -type f)

# The test cluster needs root; everything else is done as the caller.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env
CLUSTER_ENV = GPU_MEM_BUILD_DIR=$(abspath $(BUILD)) SLURM_PLUGIN_DIR=$(STOCK_PLUGINDIR)

.PHONY: all install uninstall demo run-demo test run-tests lint clean

all: $(addprefix $(BUILD)/,$(PLUGINS))

$(BUILD)/plugins.a: $(SOURCES)
	cargo build --locked --release --package slurm-gpu-mem
	install -D -m 644 $(RELEASE)/libslurm_gpu_mem.a $@

# Binding at load makes a missing symbol a failed load, not a crash at the first call.
# Dropping unused sections leaves each plugin only symbols that its own hosts have.
$(BUILD)/%.so: plugin-stub/%.c plugin-stub/%.map $(BUILD)/plugins.a
	$(CC) -shared -fPIC -O2 -Wall -Werror -I$(SLURM_INCLUDE_DIR) $(LDFLAGS) -o $@ $< \
		-Wl,--version-script=$(word 2,$^),--gc-sections,--strip-debug,-Bsymbolic \
		-Wl,-z,now,-z,relro,-z,nodelete,-u,gres_p_get_devices $(word 3,$^) -ldl -lm -pthread

install: all
	@test -n "$(PLUGINDIR)" || { echo "No Slurm found: set PLUGINDIR to its plugin folder." >&2; exit 1; }
	install -D -m 644 -t $(DESTDIR)$(PLUGINDIR) $(addprefix $(BUILD)/,$(PLUGINS))

uninstall:
	@test -n "$(PLUGINDIR)" || { echo "No Slurm found: set PLUGINDIR to its plugin folder." >&2; exit 1; }
	rm -f $(addprefix $(DESTDIR)$(PLUGINDIR)/,$(PLUGINS))

# These two start make again, as Slurm's version is known only once it is installed.
demo:
	scripts/install-deps build cluster
	$(MAKE) run-demo

test:
	scripts/install-deps build cluster
	$(MAKE) run-tests

run-demo: all
	cargo build --locked --package test-cluster --bin demo
	$(AS_ROOT) $(CLUSTER_ENV) $(CARGO_TARGET_DIR)/debug/demo

# TEST=name runs only the cluster tests whose names contain it. They mostly wait, so
# several run at once.
run-tests: all
	cargo test --locked --workspace --exclude test-cluster --exclude slurm-gpu-mem
	$(AS_ROOT) $(CLUSTER_ENV) $$(scripts/test-binary scenarios) --test-threads=4 $(TEST)

lint:
	scripts/install-deps build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	grep -rlE '^#!/bin/(ba)?sh' --exclude-dir=.git --exclude-dir=target --exclude-dir=build \
		--exclude='*.rs' --exclude='*.md' . | xargs shellcheck

clean:
	rm -rf build $(CARGO_TARGET_DIR)
