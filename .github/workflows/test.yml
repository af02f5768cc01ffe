name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      TOUCHSTONE_REMOTE_CACHE: ${{ vars.TOUCHSTONE_REMOTE_CACHE }}
      # Only main writes to the cache, and only main is given a key that can.
      TOUCHSTONE_REMOTE_UPLOAD: ${{ github.event_name == 'push' }}
      TOUCHSTONE_REMOTE_HEADER: ${{ secrets.TOUCHSTONE_REMOTE_HEADER }}
    environment: ${{ github.event_name == 'push' && 'cache-writer' || 'cache-reader' }}
    steps:
      - uses: actions/checkout@v4
      - name: Test
        run: ./bazelw test --config=ci --keep_going //...
      - name: Report
        if: ${{ !cancelled() }}
        run: ./bazelw run --config=ci //:report -- --out report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
      - name: Test the pretrained models
        run: ./bazelw test --config=ci --config=pretrained_quick //...
