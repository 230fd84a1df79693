#!/bin/sh
# The whole job on the example bundle: key, policy, pack, sign, verify, and one refusal.
# It works in a scratch folder and needs only Go. Set FLUXSEAL to use a binary that is built already.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ -z "${FLUXSEAL:-}" ]; then
  FLUXSEAL=$scratch/fluxseal
  echo "Building fluxseal..."
  CGO_ENABLED=0 go build -C "$examples/.." -o "$FLUXSEAL" ./cmd/fluxseal
fi
fluxseal() {
  printf '\n$ fluxseal %s\n' "$*"
  command "$FLUXSEAL" "$@"
}

cd "$scratch"
cp -R "$examples/library-renewals" .
chmod -R u+w library-renewals
unset FLUXSEAL_POLICY
export FLUXSEAL_LEDGER="$scratch/ledger.db" FLUXSEAL_PASSWORD="only for this example"

fluxseal key generate release.key
fluxseal policy init policy.yaml --name library
fluxseal policy add policy.yaml --key release.key.pub --id release
fluxseal pack library-renewals -o out --key release.key
fluxseal verify out/library-renewals.flux.tgz --policy policy.yaml

printf '\n# Someone edits a file and packs again, beside the old signature.\n'
echo "one more row" >>library-renewals/data/loans.csv
fluxseal pack library-renewals -o out
status=0
fluxseal verify out/library-renewals.flux.tgz --policy policy.yaml || status=$?
[ "$status" = 1 ]
printf '\n# Refused, with exit status 1.\n'
