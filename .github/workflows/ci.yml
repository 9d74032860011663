name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      # Debian 12: the tests hold the C layouts and the unmodified programs to its rdma-core 44.
      # The Rust version is fixed, so that a new lint cannot fail an unrelated change.
      image: rust:1.95-bookworm
      # Docker's default filter forbids switching off address randomisation, which replay needs.
      # The tests also need a process 1 that reaps orphans, and Chromium needs shared memory.
      options: >-
        --init --cap-add SYS_PTRACE --shm-size 1g --security-opt seccomp=unconfined
        --security-opt apparmor=unconfined --security-opt systempaths=unconfined
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*' # the runner's user owns the checkout
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  # Clippy knows when each library function came, but not each feature of the language. This also
  # shows that the tests pass with no package installed.
  oldest-rust:
    runs-on: ubuntu-latest
    container:
      image: rust:1.88-bookworm
      options: --init --security-opt seccomp=unconfined --cap-add SYS_PTRACE
    steps:
      - uses: actions/checkout@v4
      - run: cargo check --locked --workspace --all-targets --all-features
      - run: cargo test --locked --workspace
