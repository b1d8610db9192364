name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The tests of upgrades build earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      # A fixed release, so that a new lint of clippy's fails no unrelated change.
      - name: Install Rust
        run: |
          rustup toolchain install 1.100.1 --profile minimal --component clippy,rustfmt
          rustup default 1.100.1

      # .ci/run installs the other packages that it needs.
      - name: Prepare the runner
        run: |
          # Ubuntu's debootstrap needs Debian's keys.
          sudo apt-get update -qq
          sudo apt-get install -y -qq debian-archive-keyring
          # Rootless containers and the emulator for aarch64 need user namespaces.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          # The tests' jobs run as other users, and read files of the checkout.
          chmod o+x "$HOME"
          # Room for the images and the frameworks.
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet

      - run: .ci/run
