# What the approver signs. Comments and layout may change afterwards; nothing else may.
program_id: release:library-renewals:1
tenant_id: library
subject_id: ci:release
objective: Publish the library-renewals bundle once.
valid_for: 2h
steps:
  - id: test
    run: [fluxseal, validate, library-renewals]
    inputs: [library-renewals]
    max_runs: 3
    not_committed_on: [1]

  - id: pack
    needs: [test]
    run: [fluxseal, pack, library-renewals, -o, out]
    inputs: [library-renewals]

  - id: sign
    needs: [pack]
    run: [fluxseal, sign, out/library-renewals.flux.tgz, --key, release.key]
    # A command gets no FLUXSEAL_ variable unless it is listed.
    secrets: [FLUXSEAL_PASSWORD, FLUXSEAL_LEDGER]

  - id: publish
    needs: [sign]
    run: [sh, publish.sh, "{bundle}"]
    inputs: [publish.sh]
    env: {REGISTRY: registry}
    bundle: {name: library-renewals}
    timeout: 10m
