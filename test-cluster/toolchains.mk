# The workspace for aarch64. See docs/testing.md.

# The newest Rust for which conda-forge has aarch64's standard library. It is older than our rust-version.
CROSS_RUST := 1.94.0
TOOLCHAIN := $(abspath build/rust-$(CROSS_RUST))
WITH_TOOLCHAIN = PATH="$(TOOLCHAIN)/bin:$$PATH" CARGO_TARGET_DIR=$(CARGO_TARGET_DIR)/rust-$(CROSS_RUST)
AARCH64 := aarch64-unknown-linux-gnu
AARCH64_CC := aarch64-linux-gnu-gcc
AARCH64_SYSTEM := $(abspath build/aarch64-system)

.PHONY: toolchains aarch64 test-aarch64

# All that the targets below download.
toolchains: $(TOOLCHAIN)/ready $(AARCH64_SYSTEM)/ready

$(TOOLCHAIN)/ready:
	scripts/install-deps conda
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge rust=$(CROSS_RUST) rust-std-$(AARCH64)=$(CROSS_RUST)
	touch $@

$(AARCH64_SYSTEM)/ready: test-cluster/aarch64/fetch-system
	scripts/install-deps aarch64
	$< $(@D)
	touch $@

aarch64: toolchains
	scripts/install-deps build aarch64
	$(WITH_TOOLCHAIN) CARGO_BUILD_TARGET=$(AARCH64) CC=$(AARCH64_CC) HOST_CC=cc \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(AARCH64_CC) \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Lnative=$(AARCH64_SYSTEM)/to-link \
		$(MAKE) test-tools CARGO_BUILD='$(CARGO_BUILD) --ignore-rust-version'

# The tests themselves are built for this machine. The guard, and all that it is loaded into, is aarch64's.
NOT_EMULATED := manners::a_program_that_never_uses_cuda_runs_with_a_sanitizer
test-aarch64: aarch64
	@echo "SKIPPED on aarch64: $(NOT_EMULATED): the thread and leak sanitizers do not run under qemu-user"
	tests=$$(scripts/test-binary guard) && GPU_MEM_BUILD_DIR=$(abspath build/$(AARCH64)/$(SLURM_VERSION)) \
		test-cluster/aarch64/emulate $(AARCH64_SYSTEM) $$tests --skip $(NOT_EMULATED) $(TEST)
