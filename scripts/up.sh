#!/usr/bin/env bash
# Brings compose.yaml up, with random secrets the first time. Arguments go to `compose up`.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/common.sh

write_secrets() {
    local name secret secrets=""
    for name in SANDBOXD_TOKEN POSTGRES_PASSWORD MINIO_ROOT_PASSWORD; do
        secret=$(od -An -N20 -tx1 /dev/urandom)
        secrets="$secrets$name=${secret//[!0-9a-f]/}"$'\n'
    done
    (umask 077 && printf %s "$secrets" > .env)
    say "Wrote random secrets to .env. Keep it: the database goes on asking for that password."
}

[ -e .env ] || write_secrets
say "Starting. The first time, the daemon builds its default image, which takes a few minutes."
bash scripts/compose.sh up --build --wait "$@" ||
    fail "It did not come up. For the services' logs: bash scripts/compose.sh logs"
address=$(bash scripts/compose.sh port daemon 7450)
cat << END

sandboxd is at http://$address, and its token is SANDBOXD_TOKEN in .env. Try:

  bash scripts/compose.sh exec daemon sandboxd exec demo -- echo hello

END
