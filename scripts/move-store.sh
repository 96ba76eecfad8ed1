#!/usr/bin/env bash
# Copies the snapshots that version 0.1 kept in MinIO to Garage. It deletes nothing, and is safe to run again.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/common.sh

compose() { bash scripts/compose.sh -f compose.yaml -f deploy/compose/minio.yaml "$@"; }

say "Copying the snapshots from MinIO to Garage. Sandboxes keep running."
compose build
compose stop daemon s3 # under version 0.1, s3 is the MinIO that has the volume open
compose up --wait s3 minio
compose run --rm --no-deps -T daemon /opt/sandboxd/bin/python - < deploy/compose/copy_store.py
compose rm --stop --force minio
say "Done. The old snapshots are still in the volume whose name ends in _s3. See docs/reference/deployment.md."
