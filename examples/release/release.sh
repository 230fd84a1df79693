#!/bin/sh
# A release under a signed plan: test, pack, sign, publish exactly once, then a report that a partner verifies.
# It works in a scratch folder and needs only Go. Set FLUXSEAL to use a binary that is built already.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/bin"
if [ -n "${FLUXSEAL:-}" ]; then
  ln -s "$(command -v "$FLUXSEAL")" "$scratch/bin/fluxseal"
else
  echo "Building fluxseal..."
  CGO_ENABLED=0 go build -C "$here/../.." -o "$scratch/bin/fluxseal" ./cmd/fluxseal
fi
PATH=$scratch/bin:$PATH
fluxseal() {
  printf '\n$ fluxseal %s\n' "$*"
  command fluxseal "$@"
}
refused() {
  status=0
  fluxseal "$@" || status=$?
  [ "$status" = 125 ]
}

cd "$scratch"
cp -R "$here/../library-renewals" "$here/plan.yaml" "$here/publish.sh" .
chmod -R u+w library-renewals
unset FLUXSEAL_POLICY FLUXSEAL_POLICY_DIGEST
export FLUXSEAL_LEDGER="$scratch/ledger.db" FLUXSEAL_PASSWORD="only for this example"

printf '\n# Once: three keys with three jobs, a policy and a ledger.\n'
fluxseal key generate release.key
fluxseal key generate approver.key --type ed25519
fluxseal key generate reports.key --type ed25519
fluxseal policy init policy.yaml --name library
fluxseal policy add policy.yaml --key release.key.pub --id release
fluxseal policy add policy.yaml --key approver.key.pub --id approver --role program_authorizer
fluxseal policy add policy.yaml --key reports.key.pub --id reports --role report_signer
fluxseal ledger init --policy policy.yaml

printf '\n# The approver signs the plan. The pipeline never holds that key.\n'
fluxseal program sign plan.yaml --key approver.key -o release.program.json

printf '\n# The pipeline. A step cannot run early, and publish cannot run twice.\n'
archive=out/library-renewals.flux.tgz
fluxseal program register release.program.json --plan plan.yaml --activate
refused program run plan.yaml pack
fluxseal program run plan.yaml test
fluxseal program run plan.yaml pack
fluxseal program run plan.yaml sign
fluxseal program run plan.yaml publish --bundle "$archive"
refused program run plan.yaml publish --bundle "$archive"
fluxseal program show plan.yaml
fluxseal program report plan.yaml --key reports.key -o release.report.json

printf '\n# The partner has the policy, the program, the report and a ledger of their own.\n'
FLUXSEAL_LEDGER=$scratch/partner.db
fluxseal verify registry/library-renewals.flux.tgz --policy policy.yaml --expect-name library-renewals
fluxseal program verify-report release.report.json --program release.program.json --policy policy.yaml --expect-committed publish
