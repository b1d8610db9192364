ARG BASE_IMAGE

# A login host: Slurm's commands, and none of its daemons.
FROM $BASE_IMAGE AS login
ARG APT_SETTINGS
ENV DEBIAN_FRONTEND=noninteractive
RUN printf '%s\n' "$APT_SETTINGS" 'APT::Install-Recommends "false";' 'DPkg::Options:: "--force-unsafe-io";' >/etc/apt/apt.conf.d/tests \
 && printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d \
 && apt-get update -qq && apt-get install -y -qq slurm-client >/dev/null && apt-get clean

# Only what debian/control asks for, and what `make deb` and rpmbuild want.
FROM login AS builder
COPY control /package/debian/
RUN apt-get install -y -qq ca-certificates dpkg-dev rpm >/dev/null \
 && apt-get build-dep -y -qq -P pkg.slurm-gpu-mem.rustup /package >/dev/null && apt-get clean
