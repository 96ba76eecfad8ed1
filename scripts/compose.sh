#!/usr/bin/env bash
# Runs Docker Compose, wherever it is installed, on this checkout: scripts/compose.sh logs daemon
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/common.sh

find_compose || fail "Docker Compose 2 or newer is missing. make up installs it, or says how."
exec $compose "$@"
