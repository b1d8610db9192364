# Debian's Slurm, with nothing of ours: the tests mount or install that.
ARG BASE_IMAGE
FROM $BASE_IMAGE
ARG APT_SETTINGS
RUN echo "$APT_SETTINGS" >/etc/apt/apt.conf.d/from-host \
 && printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d \
 && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      -o Dpkg::Options::=--force-unsafe-io \
      slurmctld slurmd slurmdbd slurm-client libslurm-dev munge mariadb-server iproute2 procps \
      crun libpam-slurm-adopt openssh-client openssh-server podman >/dev/null \
 && apt-get clean \
 && useradd --create-home researcher
