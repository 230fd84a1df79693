# Runs a release under a signed plan, so that "publish" happens once however often the job is re-run.
#
# A hosted runner's disk does not last, so the ledger is a PostgreSQL database that outlives the job.
# An operator ran "fluxseal ledger init" on it once, and the secret FLUXSEAL_LEDGER holds its URL.
# Do not start the database as a service of this workflow: a new ledger has forgotten every run.
name: Publish once

on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  release:
    runs-on: ubuntu-latest
    environment: release
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      # release.program.json is what the release's approver got from "fluxseal program sign plan.yaml".
      - uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: run
          ledger: ${{ secrets.FLUXSEAL_LEDGER }}
          program-path: release.program.json
          plan-path: plan.yaml
          step: test
          skip-if-committed: true
      - id: pack
        uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: pack
          ledger: ${{ secrets.FLUXSEAL_LEDGER }}
          source-path: release
          name: acme-1.4.0
          key: ${{ secrets.RELEASE_KEY }}
        env:
          FLUXSEAL_PASSWORD: ${{ secrets.RELEASE_KEY_PASSWORD }}
      - uses: fluxseal/fluxseal@main # Pin this to a commit.
        with:
          command: run
          ledger: ${{ secrets.FLUXSEAL_LEDGER }}
          plan-path: plan.yaml
          step: publish
          archive-path: ${{ steps.pack.outputs.archive-path }}
          skip-if-committed: true
