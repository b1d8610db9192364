# Use ./cluster, which sets these variables and builds the image and the plugins.
version: "2.4"

x-host: &host
  image: slurm-gpu-mem-test:${SUITE}
  init: true
  working_dir: /work
  stop_grace_period: 1s
  volumes:
    - ./:/cluster:ro
    - ${INSTALL_DIR}:/install:ro
    - secrets:/secrets
    - state:/state
    - work:/work
  command: /cluster/host boot
  healthcheck:
    test: /cluster/host healthy
    interval: 2s
    retries: 90

x-node: &node
  <<: *host
  # So that a test can cut a node off.
  cap_add: [NET_ADMIN]

services:
  database:
    <<: *host
    hostname: database
    container_name: ${COMPOSE_PROJECT_NAME}-database
  controller:
    <<: *host
    hostname: controller
    container_name: ${COMPOSE_PROJECT_NAME}-controller
  backup:
    <<: *host
    hostname: backup
    container_name: ${COMPOSE_PROJECT_NAME}-backup
  n1:
    <<: *node
    hostname: n1
    container_name: ${COMPOSE_PROJECT_NAME}-n1
  n2:
    <<: *node
    hostname: n2
    container_name: ${COMPOSE_PROJECT_NAME}-n2
  login:
    <<: *host
    hostname: login
    container_name: ${COMPOSE_PROJECT_NAME}-login

volumes:
  secrets:
  state:
  work:
