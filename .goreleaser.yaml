# Two builds of one commit with one Go version give the same archives; .ci/release-check tests that.
version: 2
project_name: fluxseal

before:
  hooks:
    - env SOURCE_DATE_EPOCH={{ .CommitTimestamp }} .ci/release-extras build/extras

builds:
  - &build
    id: fluxseal
    binary: fluxseal
    main: ./cmd/fluxseal
    env: [CGO_ENABLED=0, GOWORK=off]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=false]
    ldflags: ["-s -w -buildid= -X main.releaseVersion=v{{ .Version }} -X main.releaseCommit={{ .FullCommit }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  # cosign finds its plugin by name. Windows gets a second copy, and the others a symbolic link.
  - <<: *build
    id: plugin
    binary: sigstore-kms-fluxseal
    goos: [windows]

archives:
  - name_template: "fluxseal_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    allow_different_binary_count: true
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    builds_info:
      owner: root
      group: root
      mode: 0755
      mtime: "{{ .CommitDate }}"
    files:
      - src: build/extras/all
        dst: .
        info: &info
          owner: root
          group: root
          mode: 0644
          mtime: "{{ .CommitDate }}"
      - src: build/extras/{{ if eq .Os "windows" }}windows{{ else }}unix{{ end }}
        dst: .
        info: *info

checksum:
  name_template: checksums.txt

sboms:
  - artifacts: archive
    documents: ["{{ .ArtifactName }}.spdx.json"]
    args: [scan, $artifact, --output, spdx-json=$document]
    # syft reads the binaries and asks nobody.
    env:
      - SYFT_CHECK_FOR_APP_UPDATE=false
      - SYFT_GOLANG_SEARCH_REMOTE_LICENSES=false

snapshot:
  version_template: "{{ .Version }}"

# The release workflow publishes, from the only job that may write.
release:
  disable: true
changelog:
  disable: true
