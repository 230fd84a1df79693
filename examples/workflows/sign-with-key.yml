# Packs the folder "release" on each tag, signs it with a key from the repository's secrets, and
# verifies it in a second job that never sees the key.
name: Sign with a key

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  pack:
    runs-on: ubuntu-latest
    environment: release
    outputs:
      merkle-root: ${{ steps.pack.outputs.merkle-root }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - id: pack
        uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: pack
          source-path: release
          output-path: out
          name: acme-${{ github.ref_name }}
          key: ${{ secrets.RELEASE_KEY }}
        env:
          FLUXSEAL_PASSWORD: ${{ secrets.RELEASE_KEY_PASSWORD }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: bundle
          path: out

  verify:
    needs: pack
    runs-on: ubuntu-latest
    steps:
      # The policy comes from the repository, never from the artifact that it judges.
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: bundle
          path: received
      - uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: verify
          archive-path: received/acme-${{ github.ref_name }}.flux.tgz
          policy-path: policy.yaml
          expect-name: acme-${{ github.ref_name }}
          expect-root: ${{ needs.pack.outputs.merkle-root }}
          extract-path: verified
