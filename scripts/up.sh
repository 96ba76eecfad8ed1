#!/usr/bin/env bash
# Brings compose.yaml up, with random secrets the first time. Arguments go to `compose up`.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/common.sh

random_hex() {
    local digits
    digits=$(od -An -N"$1" -tx1 /dev/urandom)
    echo "${digits//[!0-9a-f]/}"
}

write_secrets() {
    local secrets
    secrets="SANDBOXD_TOKEN=$(random_hex 20)
POSTGRES_PASSWORD=$(random_hex 20)
S3_SECRET_KEY=$(random_hex 32)"
    (umask 077 && echo "$secrets" > .env)
    say "Wrote random secrets to .env. Keep it: the database goes on asking for that password."
}

in_env_file() { [[ $'\n'$(< .env) == *$'\n'"$1="* ]]; }

[ -e .env ] || write_secrets
# Version 0.1 kept its snapshots in MinIO.
if in_env_file MINIO_ROOT_PASSWORD && ! in_env_file MOVED_FROM_MINIO; then
    in_env_file S3_SECRET_KEY || printf '\nS3_SECRET_KEY=%s\n' "$(random_hex 32)" >> .env
    bash scripts/move-store.sh || fail "The snapshots were not copied. Nothing is lost: run make up again."
    printf '\nMOVED_FROM_MINIO=true\n' >> .env
fi
say "Starting. The first time, the daemon builds its default image, which takes a few minutes."
bash scripts/compose.sh up --build --wait "$@" ||
    fail "It did not come up. For the services' logs: bash scripts/compose.sh logs"
address=$(bash scripts/compose.sh port daemon 7450)
cat << END

sandboxd is at http://$address, and its token is SANDBOXD_TOKEN in .env. Try:

  bash scripts/compose.sh exec daemon sandboxd exec demo -- echo hello

END
