# The kit for a machine with a real GPU, and its rehearsal. See docs/real-gpu.md.

KIT := build/gpu-kit
KIT_FRAMEWORKS := build/kit-frameworks
KIT_MYPY := $(PYTHON_ENV)/bin/mypy --strict

.PHONY: gpu-kit pack-kit test-gpu test-kit lint-kit

# This starts make again, as Slurm's version is known only once it is installed.
gpu-kit:
	scripts/install-deps build cluster kit
	$(MAKE) pack-kit

pack-kit: all $(TEST_PROGRAMS)
	rm -rf $(KIT)
	install -D -t $(KIT)/bin build/common/sgpumem $(TEST_PROGRAMS)
	rm $(KIT)/bin/simulated-kfd
	$(CC) -std=gnu17 -Wall -Werror -o $(KIT)/bin/hip-client test-gpu/src/hip-client.c -ldl
	install -D -m 644 -t $(KIT)/lib/slurm-gpu-mem $(LIBRARIES)
	install -D -m 644 -t $(KIT)/plugins $(addprefix $(BUILD)/,$(PLUGINS)) packaging/plugstack.conf
	install -D -m 644 -t $(KIT)/checks test-gpu/kit/checks/*.py
	install -D -m 644 -t $(KIT)/jobs test-gpu/kit/jobs/*.py test-gpu/kit/jobs/*.cu
	install -t $(KIT) test-gpu/kit/run
	test-gpu/kit/pack-slurm $(KIT)/slurm
	@mib=$$(du -sm --apparent-size $(KIT) | cut -f1); echo "$(KIT) takes $$mib MiB, and must stay under 50"; [ $$mib -lt 50 ]

# A machine with no Rust runs the kit that was copied to it.
test-gpu: $(if $(shell command -v cargo),gpu-kit)
	OUT=$${OUT:-build} $(KIT)/run

$(KIT_FRAMEWORKS)/ready: test-gpu/kit/rehearsal/install-frameworks
	scripts/install-deps conda
	$< $(@D)
	touch $@

test-kit: gpu-kit $(SIMULATED) $(KIT_FRAMEWORKS)/ready $(PYTHON_ENV)/ready
	$(KIT_MYPY) --cache-dir=build/mypy-frameworks --python-executable=$(KIT_FRAMEWORKS)/bin/python \
		--config-file=test-gpu/kit/rehearsal/mypy.ini test-gpu/kit/jobs
	scripts/install-deps docker
	test-gpu/kit/rehearsal/rehearse $(KIT) $(KIT_FRAMEWORKS) $(TEST)

# test-kit checks the jobs against the frameworks themselves.
lint-kit: $(PYTHON_ENV)/ready
	$(KIT_MYPY) --cache-dir=build/mypy --ignore-missing-imports test-gpu/kit
