name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-go@4a3601121dd01d1626a1e23e37211e3254c1c06c # v6.4.0
        with:
          go-version: stable
      - run: go mod tidy -diff
      - run: go vet ./...
      # With CI set, a test fails when a peer program or another project's vectors are missing.
      # A hosted runner lacks some of those, so here such tests are skipped.
      - run: env -u CI go test -race -timeout 25m ./...

  action:
    strategy:
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    permissions:
      contents: read
    env:
      FLUXSEAL_PASSWORD: thrown away with the runner
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./
        with:
          command: install
      - name: Make a bundle, a key and a policy
        shell: bash
        run: |
          fluxseal init demo
          fluxseal key generate demo.key
          fluxseal policy init policy.yaml --name demo
          fluxseal policy add policy.yaml --key demo.key.pub --id demo
      - id: pack
        uses: ./
        with:
          command: pack
          source-path: demo
          output-path: it's $(not) a script
          key: demo.key
      - uses: ./
        with:
          command: verify
          archive-path: ${{ steps.pack.outputs.archive-path }}
          policy-path: policy.yaml
          expect-root: ${{ steps.pack.outputs.merkle-root }}

  release-check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@4a3601121dd01d1626a1e23e37211e3254c1c06c # v6.4.0
        with:
          go-version: stable
      - uses: anchore/sbom-action/download-syft@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
        with:
          syft-version: v1.44.0
      - uses: goreleaser/goreleaser-action@e435ccd777264be153ace6237001ef4d979d3a7a # v6.4.0
        with:
          version: v2.11.2
          install-only: true
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
      - run: .ci/release-check
