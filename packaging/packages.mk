# The packages, the release and their tests. See docs/packages.md.

PACKAGE_VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PACKAGE_DIR ?= $(BUILD)
DIST := build/dist
TARBALL := $(DIST)/slurm-gpu-mem-$(PACKAGE_VERSION).tar.gz
DOCDIR := $(PREFIX)/share/doc/slurm-gpu-mem
SPANK_SETTINGS = $(SLURM_CONFIG_DIR)/plugstack.conf.d/gpu_mem.conf
# Where Slurm came in a deb, the rpm is for other hosts, which have SchedMD's folders.
RPM_SLURM = $(and $(wildcard /etc/debian_version),$(shell packaging/slurm-package deb $(STOCK_PLUGINDIR)),STOCK_PLUGINDIR=/usr/lib64/slurm)

.PHONY: deb rpm build-deb build-rpm dist source-packages release test-packages \
	fetch-for-test-packages slurm-for-deb slurm-for-rpm install-for-package

# These start make again, as Slurm's version is known only once it is installed.
deb rpm:
	scripts/install-deps build $@
	$(MAKE) build-$@ $(if $(filter rpm,$@),$(RPM_SLURM))

# What dpkg-buildpackage would run, without its demand for Debian's own Rust and Slurm.
build-deb:
	dh_clean
	DEB_RULES_REQUIRES_ROOT=no debian/rules binary DEB_OUTPUT=$(PACKAGE_DIR)
	dh_clean

build-rpm:
	packaging/with-old-glibc rpmbuild -bb --build-in-place --nodeps \
		--define "slurm $$($(MAKE) -s --no-print-directory slurm-for-rpm)" \
		--define '_topdir $(abspath build/rpmbuild)' --define '_rpmdir $(abspath $(PACKAGE_DIR))' \
		--define '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' packaging/slurm-gpu-mem.spec

dist:
	rm -rf $(DIST)
	packaging/make-tarball $(TARBALL)

source-packages: dist
	scripts/install-deps deb rpm
	packaging/make-source-packages $(TARBALL)

release:
	packaging/release '$(VERSION)'

# For debian/rules and the spec: Slurm's version, and the package to depend on if there is one.
slurm-for-deb slurm-for-rpm: slurm-for-%:
	@echo $(if $(SLURM_VERSION),$(SLURM_VERSION) \
		$(filter-out none,$(or $(SLURM_PACKAGE),$(shell packaging/slurm-package $* $(or $(STOCK_PLUGINDIR),$(PLUGINDIR))))))

# For them too: the files of both packages, and beside the build their scripts and list of settings.
install-for-package: install
	install -D -m 644 packaging/plugstack.conf $(DESTDIR)$(SPANK_SETTINGS)
	install -D -m 644 -t $(DESTDIR)$(DOCDIR) $(wildcard *.md)
	install -D -m 644 -t $(DESTDIR)$(DOCDIR)/docs docs/*.md
	install -D -m 644 -t $(DESTDIR)$(DOCDIR)/docs/examples docs/examples/*
	for script in after-install before-removal after-removal; do \
		sed 's|@SLURM_CONFIG_DIR@|$(SLURM_CONFIG_DIR)|g' packaging/$$script >$(BUILD_ROOT)/$$script || exit; \
	done
	printf '%s\n' $(SPANK_SETTINGS) $(ENROOT_HOOK) >$(BUILD_ROOT)/conffiles

fetch-for-test-packages:
	scripts/install-deps build docker deb rpm conda package-tests
	cargo fetch --locked
	packaging/with-old-glibc true
	packaging/tests/images $(SLURM)

test-packages: fetch-for-test-packages $(FIRST_RELEASE)/Makefile
	$(MAKE) source-packages $(SIMULATED) $(TEST_PROGRAMS)
	packaging/tests/run $(SLURM) $(FIRST_RELEASE)
