#!/bin/sh
# Stands in for an upload. $1 is a private copy of the verified archive, with its signatures beside it.
set -eu
mkdir -p "$REGISTRY"
cp "$(dirname "$1")"/* "$REGISTRY"
echo "published $(basename "$1")"
