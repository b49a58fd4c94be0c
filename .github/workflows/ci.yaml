# This workflow has never run. `make lint` checks it with actionlint, and nothing else has.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  # Vulnerabilities are published between commits too.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          # The next steps run as root, which has a cache of its own.
          cache: false
      - uses: mamba-org/setup-micromamba@v2
      # Some tests start Envoy as another user, and a skipped test fails. Git must trust
      # a checkout that is not root's, or Go cannot stamp the build.
      - name: Run .ci/run
        run: |
          sudo git config --system --add safe.directory "$PWD"
          sudo env "PATH=$PATH" .ci/run

  vulnerabilities:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
      - run: go run golang.org/x/vuln/cmd/govulncheck@latest ./...

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      IMAGE: portico:ci
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
      - uses: mamba-org/setup-micromamba@v2
      - uses: helm/kind-action@v1
        with:
          cluster_name: portico
      - name: Fetch the pinned kubectl and Helm
        run: hack/tools.sh kubernetes
      - name: Build the image, and load it into the node
        run: |
          make image ARCH=amd64
          kind load image-archive --name portico dist/portico-image-amd64.tar
      - run: make test-cluster
