# Validates the folder "release" in pull requests, and on each tag signs it as this workflow.
# Keyless signing writes the repository's and the workflow's names to Sigstore's public log.
name: Sign without a key

on:
  pull_request:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  validate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: validate
          source-path: release

  pack:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: pack
          source-path: release
          output-path: out
          name: acme-${{ github.ref_name }}
          keyless: true
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: bundle
          path: out
