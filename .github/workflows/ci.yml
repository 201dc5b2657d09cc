name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # new advisories, and the long runs

permissions:
  contents: read

env:
  GOTOOLCHAIN: auto # the one that go.mod asks for

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # .ci/run and the testbed want root on Debian 12, with namespaces and cgroups.
  debian:
    name: ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: golang:1.26-bookworm
      options: --privileged --init --cgroupns=host
      volumes: [/var/tmp] # an engine's overlays cannot lie on the container's own
    strategy:
      fail-fast: false
      matrix:
        targets:
          - lint lint-shell lint-python lint-workflows vulncheck
          - demo test
          - test-race
          - test-long test-upgrade
          - test-install test-limits test-images test-s3
          - test-tools test-notebook test-mcp test-gateway test-hosted
          - chaos
          - test-docker
          - test-kubernetes
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the upgrade tests and the rolling deploy build the last release
      - name: Trust the checkout, and let ordinary users make namespaces
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ matrix.targets }}

  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # for the version
      - uses: actions/setup-go@v5
        with: {go-version: "1.26", check-latest: true}
      - run: make dist
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}

  long:
    if: github.event_name == 'schedule'
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        target: [soak, fuzz]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: "1.26", check-latest: true}
      - run: sudo env "PATH=$PATH" make ${{ matrix.target }} # as root, the soak has cgroups to check
