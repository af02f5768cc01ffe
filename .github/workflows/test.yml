name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A pull request's new commit replaces its running job. Main's jobs all finish, to fill the cache.
concurrency:
  group: test-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  test:
    # Its image has what the tests take from the host: python3 with pip and venv, chromium,
    # chromedriver, firefox and g++. Do not install chromium with apt, which gives a snap here.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    environment: ${{ github.event_name == 'push' && 'cache-writer' || 'cache-reader' }}
    env:
      # A pull request from a fork or from Dependabot gets no key, and so goes without the cache.
      TOUCHSTONE_REMOTE_CACHE: ${{ (github.event_name == 'push' || secrets.TOUCHSTONE_REMOTE_HEADER != '') && vars.TOUCHSTONE_REMOTE_CACHE || '' }}
      # Only main writes to the cache, and only main is given a key that can.
      TOUCHSTONE_REMOTE_UPLOAD: ${{ github.event_name == 'push' }}
      TOUCHSTONE_REMOTE_HEADER: ${{ secrets.TOUCHSTONE_REMOTE_HEADER }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Bazel's sandbox, bubblewrap and Chromium all need them, and Ubuntu's AppArmor forbids them.
      # https://github.com/actions/runner-images/issues/10443
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # GitHub promises only 14 GB. https://github.com/actions/runner-images/issues/2840
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet && df -h .
      - name: Install qemu
        run: sudo apt-get update -qq && sudo apt-get install -qqy qemu-user-static
      # A report reads only the last test run, so the results of each are kept before the next.
      # Its logs are then removed, or the next would list those tests as not run.
      - name: Test
        run: ./bazelw test --config=ci --keep_going //... //backends/onnxruntime:hunted_arm_onnxruntime@neoverse-n2
      - name: Keep their results
        if: ${{ !cancelled() }}
        run: |
          ./bazelw run --config=ci //:report -- --json >"$RUNNER_TEMP/results-usual.json" || true
          rm -rf bazel-testlogs/*
      - name: Test the further engines
        if: ${{ !cancelled() }}
        run: ./bazelw test --config=ci --config=engines --keep_going //tests/engines/...
      - name: Keep their results
        if: ${{ !cancelled() }}
        run: |
          ./bazelw run --config=ci //:report -- --json >"$RUNNER_TEMP/results-engines.json" || true
          rm -rf bazel-testlogs/*
      - name: Test the pretrained models
        if: ${{ !cancelled() }}
        run: ./bazelw test --config=ci --config=pretrained_quick --keep_going //...
      - name: Keep their results
        if: ${{ !cancelled() }}
        run: |
          ./bazelw run --config=ci //:report -- --json >"$RUNNER_TEMP/results-pretrained.json" || true
          rm -rf bazel-testlogs/*
      - name: Report
        if: ${{ !cancelled() }}
        run: ./bazelw run --config=ci //:report -- "$RUNNER_TEMP"/results-*.json --out report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html

  # The pip package alone, since the Bazel rules need Linux on x86-64.
  package:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: python -m pip install . hypothesis pytest
      - name: Test the five verbs
        run: python -m pytest tests/cpus/systems_test.py
