name: fluxseal
description: Pack, sign and verify FLUX evidence bundles, and run release steps under a signed plan.
branding:
  icon: shield
  color: blue

# An expression that names a missing secret or output is empty. So that this cannot switch off a
# signature or a check, such inputs default to "(none)", and an empty one is an error.
inputs:
  command:
    description: One of validate, pack, sign, verify, run and install. An input that the command does not take is an error.
    required: true
  source-path:
    description: The bundle's folder. For validate and pack.
  output-path:
    description: The folder that pack writes into. Defaults to a new one in the runner's temporary folder.
  name:
    description: The bundle's name. For pack; defaults to the folder's name.
  exclude:
    description: Patterns of files to leave out, one a line. For validate and pack.
  key:
    description: The signing key, as a path, env://NAME, a KMS URI or the private key itself from a secret. Its password goes in the step's FLUXSEAL_PASSWORD variable. For pack and sign; excludes keyless.
    default: (none)
  keyless:
    description: Set to true to sign as this workflow, which needs the id-token permission. For pack and sign; excludes key.
  format:
    description: Signature formats, one a line, from sigstore, ssh and raw. For pack and sign.
  timestamp-url:
    description: An RFC 3161 service that timestamps the signatures. For pack and sign.
  archive-path:
    description: One archive. For sign and verify, and for running a step that takes a bundle.
  policy-path:
    description: The key policy. For verify. Take it from your own repository, never from whoever sent the archive.
  policy-digest:
    description: The digest that the policy file must have. For verify.
    default: (none)
  signature-path:
    description: Signature files, one a line. For verify; defaults to those beside the archive.
  expect-name:
    description: The name that a signed Statement must give the bundle. For verify.
    default: (none)
  expect-root:
    description: The Merkle root that the bundle must have. For sign and verify.
    default: (none)
  extract-path:
    description: A new folder that receives the bundle's files after a pass. For verify.
  ledger:
    description: A postgres:// URL, or a file on a runner whose disk lasts. Required by run, which never creates a ledger.
    default: (none)
  plan-path:
    description: The plan. For run.
  step:
    description: The id of the plan's step. For run.
  program-path:
    description: The signed program, to register, or to supersede the version before with, and activate. For run; giving it again changes nothing.
  skip-if-committed:
    description: Set to true to pass, without running it, a step that is already committed. For run.
  binary-path:
    description: A fluxseal binary of the same version to use. By default the Action builds one from its own ref.

outputs:
  verdict:
    description: passed, refused, misused or unchecked; for a step whose command ran and did not commit, failed.
    value: ${{ steps.fluxseal.outputs.verdict }}
  reason:
    description: The reason code, unless the verdict is passed.
    value: ${{ steps.fluxseal.outputs.reason }}
  name:
    description: The bundle's name.
    value: ${{ steps.fluxseal.outputs.name }}
  archive-path:
    description: The archive.
    value: ${{ steps.fluxseal.outputs.archive-path }}
  manifest-path:
    description: The manifest that pack wrote.
    value: ${{ steps.fluxseal.outputs.manifest-path }}
  statement-path:
    description: The in-toto Statement that pack wrote.
    value: ${{ steps.fluxseal.outputs.statement-path }}
  signature-path:
    description: The signature files that pack or sign wrote, one a line.
    value: ${{ steps.fluxseal.outputs.signature-path }}
  merkle-root:
    description: The bundle's Merkle root, as sha256:HEX.
    value: ${{ steps.fluxseal.outputs.merkle-root }}
  archive-digest:
    description: The archive's digest, as sha256:HEX.
    value: ${{ steps.fluxseal.outputs.archive-digest }}
  profile:
    description: The bundle's FLUX profile.
    value: ${{ steps.fluxseal.outputs.profile }}
  outcome:
    description: What the ledger recorded of the plan step.
    value: ${{ steps.fluxseal.outputs.outcome }}
  exit-code:
    description: The exit status of fluxseal, which for run is that of the step's command.
    value: ${{ steps.fluxseal.outputs.exit-code }}

# Inputs reach the scripts only as variables. Their names start with FLUXSEAL_, which keeps them
# from a plan step's command.
runs:
  using: composite
  steps:
    - id: go
      name: Look for Go
      if: inputs.binary-path == ''
      shell: bash
      run: command -v go >/dev/null || echo missing=true >>"$GITHUB_OUTPUT"

    # Only where there is none, since this changes the Go that the job's later steps get.
    - name: Install Go
      if: steps.go.outputs.missing == 'true'
      uses: actions/setup-go@4a3601121dd01d1626a1e23e37211e3254c1c06c # v6.4.0
      with:
        go-version: stable
        cache: false

    - name: Build fluxseal
      if: inputs.binary-path == ''
      shell: bash
      run: |
        unset GOOS GOARCH
        export CGO_ENABLED=0 GOFLAGS=-buildvcs=false GOTOOLCHAIN=auto GOWORK=off
        go build -C "$GITHUB_ACTION_PATH" -trimpath -o "$RUNNER_TEMP/fluxseal-bin/" ./cmd/fluxseal

    - id: fluxseal
      name: Run fluxseal
      shell: bash
      run: exec "${FLUXSEAL_BINARY:-$RUNNER_TEMP/fluxseal-bin/fluxseal}" github-action
      env:
        FLUXSEAL_BINARY: ${{ inputs.binary-path }}
        FLUXSEAL_INPUT_COMMAND: ${{ inputs.command }}
        FLUXSEAL_INPUT_SOURCE_PATH: ${{ inputs.source-path }}
        FLUXSEAL_INPUT_OUTPUT_PATH: ${{ inputs.output-path }}
        FLUXSEAL_INPUT_NAME: ${{ inputs.name }}
        FLUXSEAL_INPUT_EXCLUDE: ${{ inputs.exclude }}
        FLUXSEAL_INPUT_KEY: ${{ inputs.key }}
        FLUXSEAL_INPUT_KEYLESS: ${{ inputs.keyless }}
        FLUXSEAL_INPUT_FORMAT: ${{ inputs.format }}
        FLUXSEAL_INPUT_TIMESTAMP_URL: ${{ inputs.timestamp-url }}
        FLUXSEAL_INPUT_ARCHIVE_PATH: ${{ inputs.archive-path }}
        FLUXSEAL_INPUT_POLICY_PATH: ${{ inputs.policy-path }}
        FLUXSEAL_INPUT_POLICY_DIGEST: ${{ inputs.policy-digest }}
        FLUXSEAL_INPUT_SIGNATURE_PATH: ${{ inputs.signature-path }}
        FLUXSEAL_INPUT_EXPECT_NAME: ${{ inputs.expect-name }}
        FLUXSEAL_INPUT_EXPECT_ROOT: ${{ inputs.expect-root }}
        FLUXSEAL_INPUT_EXTRACT_PATH: ${{ inputs.extract-path }}
        FLUXSEAL_INPUT_LEDGER: ${{ inputs.ledger }}
        FLUXSEAL_INPUT_PLAN_PATH: ${{ inputs.plan-path }}
        FLUXSEAL_INPUT_STEP: ${{ inputs.step }}
        FLUXSEAL_INPUT_PROGRAM_PATH: ${{ inputs.program-path }}
        FLUXSEAL_INPUT_SKIP_IF_COMMITTED: ${{ inputs.skip-if-committed }}
