PREFIX ?= /usr/local
ifndef SLURM_PREFIX
SLURM_PREFIX := $(shell scripts/slurm-prefix)
endif
override SLURM_PREFIX := $(abspath $(SLURM_PREFIX))
SLURM_INCLUDE_DIR ?= $(SLURM_PREFIX)/include
STOCK_PLUGINDIR = $(shell scripts/slurm-plugin-dir $(SLURM_PREFIX))
PLUGINDIR ?= $(STOCK_PLUGINDIR)
SLURM_CONFIG_DIR ?= $(shell scripts/slurm-config-dir $(STOCK_PLUGINDIR))
# systemd reads units only from under /usr and /usr/local.
UNITDIR ?= $(if $(filter /usr,$(PREFIX)),/usr,/usr/local)/lib/systemd/system
# enroot's packages look under /etc, and a build from source under its own prefix.
ENROOT_HOOKDIR ?= $(filter-out /usr,$(PREFIX))/etc/enroot/hooks.d
LIBDIR := $(PREFIX)/lib/slurm-gpu-mem
# src/slurm/compat/missing_nvml_plugin.rs says why.
NVML_PLACEHOLDER := $(LIBDIR)/stand-in/gpu_nvml.so
ENROOT_HOOK := $(ENROOT_HOOKDIR)/60-gpu-mem.sh
OCI_HOOK := $(LIBDIR)/oci-hooks/gpu-mem.json
# systemd gives sgpumem no PATH or SLURM_CONF, so links lead it to a Slurm that is not in the usual places.
SLURM_LINK := $(LIBDIR)/slurm
SLURM_CONFIG_LINK := $(LIBDIR)/slurm-config
MONITORING_DIR := $(PREFIX)/share/slurm-gpu-mem
MONITORING := alerts.yml dashboard.json
GENERIC_GPU_PLUGIN = $(or $(wildcard $(PLUGINDIR)/gpu_generic.so),$(or $(STOCK_PLUGINDIR),$(PLUGINDIR))/gpu_generic.so)
CARGO_TARGET_DIR ?= target
CARGO_BUILD := cargo build --locked
# build-script/ checks an unlisted micro release of Slurm against its source or its debug information.
override SLURM_SOURCE := $(abspath $(SLURM_SOURCE))
export SLURM_PREFIX SLURM_INCLUDE_DIR SLURM_SOURCE CARGO_TARGET_DIR

SLURM_VERSION := $(shell scripts/slurm-version $(SLURM_INCLUDE_DIR))
# The packages are linked in other ways, and keep their files apart. So does a build for another architecture.
BUILD_ROOT := build$(addprefix /,$(CARGO_BUILD_TARGET))
# Slurm loads only plugins built for its exact version, so each version has a folder.
BUILD := $(BUILD_ROOT)/$(or $(SLURM_VERSION),no-slurm)
COMMON := $(BUILD_ROOT)/common
COMPILED := $(CARGO_TARGET_DIR)$(addprefix /,$(CARGO_BUILD_TARGET))
RELEASE := $(COMPILED)/release
PLUGINS := gres_gpu_mem.so job_submit_gpu_mem.so cli_filter_gpu_mem.so spank_gpu_mem.so
STUBS := $(notdir $(wildcard plugin-stub/*_*))
LIBRARIES := $(BUILD)/gres_gpu.so $(BUILD)/libgpu_mem_query.so $(BUILD)/pam_gpu_mem.so $(COMMON)/libgpu_mem_guard.so
sources = Cargo.toml Cargo.lock $(shell find $(1) -type f -not -path '*/tests/*')
SHARED_SOURCES := $(call sources,$(filter-out crates/guard crates/sgpumem,$(wildcard crates/*)))

.PHONY: all install uninstall clean FORCE
.DELETE_ON_ERROR:

all: $(addprefix $(BUILD)/,$(PLUGINS)) $(LIBRARIES) $(COMMON)/sgpumem

# The plugins hold the guard's path, so a new PREFIX builds them again.
$(BUILD)/libdir: FORCE
	@mkdir -p $(@D); echo $(LIBDIR) | cmp -s - $@ || echo $(LIBDIR) >$@

# Slurm finds a plugin by a name that has no "lib" before it.
$(addprefix $(BUILD)/,$(PLUGINS) gres_gpu.so pam_gpu_mem.so libgpu_mem_query.so) &: $(BUILD)/libdir \
		$(SHARED_SOURCES) $(call sources,abi-check build-script plugin-stub slurm-headers src)
	GPU_MEM_GUARD_PATH=$(LIBDIR)/libgpu_mem_guard.so LDFLAGS='$(LDFLAGS)' \
		$(CARGO_BUILD) --release $(addprefix --package=,$(STUBS) gpu-mem-pam)
	for name in $(PLUGINS) gres_gpu.so pam_gpu_mem.so; do install $(RELEASE)/lib$$name $(BUILD)/$$name || exit; done
	install $(RELEASE)/libgpu_mem_query.so $(BUILD)

$(COMMON)/libgpu_mem_guard.so: $(call sources,crates/guard crates/inside crates/ledger)
	$(CARGO_BUILD) --profile guard --package gpu-mem-guard
	@mkdir -p $(@D)
	crates/guard/link $(COMPILED)/guard/libgpu_mem_guard.a $@

$(COMMON)/sgpumem: $(SHARED_SOURCES) $(call sources,crates/sgpumem scripts/slurm-plugin-dir)
	$(CARGO_BUILD) --profile command --package sgpumem
	install -D $(COMPILED)/command/sgpumem $@

need_plugindir = $(if $(PLUGINDIR),,$(error No Slurm found under $(SLURM_PREFIX): set SLURM_PREFIX to the folder that holds its bin/srun))
install_template = sed 's|@BINDIR@|$(PREFIX)/bin|g' packaging/$(1) | install -D -m $(3) /dev/stdin $(DESTDIR)$(2)
reload_units = $(if $(DESTDIR),,[ ! -d /run/systemd/system ] || systemctl daemon-reload)

install: all
	$(need_plugindir)
	install -D -m 644 -t $(DESTDIR)$(PLUGINDIR) $(addprefix $(BUILD)/,$(PLUGINS))
	install -D -m 644 -t $(DESTDIR)$(LIBDIR) $(LIBRARIES)
	install -d $(DESTDIR)$(dir $(NVML_PLACEHOLDER))
	ln -sf $(GENERIC_GPU_PLUGIN) $(DESTDIR)$(NVML_PLACEHOLDER)
	rm -f $(addprefix $(DESTDIR),$(SLURM_LINK) $(SLURM_CONFIG_LINK))
	$(if $(filter-out /usr,$(SLURM_PREFIX)),ln -s $(SLURM_PREFIX) $(DESTDIR)$(SLURM_LINK))
	$(if $(filter-out /etc/slurm,$(SLURM_CONFIG_DIR)),ln -s $(SLURM_CONFIG_DIR) $(DESTDIR)$(SLURM_CONFIG_LINK))
	install -D -t $(DESTDIR)$(PREFIX)/bin $(COMMON)/sgpumem
	umask 022; $(COMMON)/sgpumem write-manuals $(DESTDIR)$(PREFIX)/share
	install -D -m 644 -t $(DESTDIR)$(MONITORING_DIR) $(addprefix packaging/monitoring/,$(MONITORING))
	$(call install_template,enroot-hook,$(ENROOT_HOOK),755)
	$(call install_template,oci-hook.json,$(OCI_HOOK),644)
	$(call install_template,sgpumem-watch.service,$(UNITDIR)/sgpumem-watch.service,644)
	$(call install_template,slurmd-gpu-mem.conf,$(UNITDIR)/slurmd.service.d/gpu-mem.conf,644)
	$(reload_units)

uninstall:
	$(need_plugindir)
	rm -f $(addprefix $(DESTDIR)$(PLUGINDIR)/,$(PLUGINS)) $(addprefix $(DESTDIR)$(LIBDIR)/,$(notdir $(LIBRARIES)))
	rm -f $(addprefix $(DESTDIR)$(PREFIX)/,bin/sgpumem share/man/man1/sgpumem*.1 share/bash-completion/completions/sgpumem \
		share/zsh/vendor-completions/_sgpumem share/fish/vendor_completions.d/sgpumem.fish)
	rm -f $(addprefix $(DESTDIR)$(UNITDIR)/,sgpumem-watch.service slurmd.service.d/gpu-mem.conf)
	rm -f $(addprefix $(DESTDIR),$(SLURM_LINK) $(SLURM_CONFIG_LINK))
	rm -f $(addprefix $(DESTDIR),$(NVML_PLACEHOLDER) $(ENROOT_HOOK) $(OCI_HOOK) $(addprefix $(MONITORING_DIR)/,$(MONITORING)))
	rmdir $(addprefix $(DESTDIR),$(dir $(NVML_PLACEHOLDER) $(OCI_HOOK)) $(MONITORING_DIR)) $(DESTDIR)$(LIBDIR) $(DESTDIR)$(UNITDIR)/slurmd.service.d 2>/dev/null || true
	$(reload_units)

clean:
	rm -rf build $(CARGO_TARGET_DIR)

include test-cluster/tests.mk
include test-cluster/toolchains.mk
include test-gpu/kit.mk
include packaging/packages.mk
