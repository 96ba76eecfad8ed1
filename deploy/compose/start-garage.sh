#!/usr/bin/env bash
# Runs Garage, and gives a new one its layout and its key. /tmp/ready exists once it can be used.
set -euo pipefail

set_up() {
    until garage status > /dev/null 2>&1; do sleep 0.2; done
    if [[ $(garage status) == *"NO ROLE ASSIGNED"* || $(garage status) == *pending* ]]; then
        # With one node, the capacity is only a weight and limits nothing.
        garage layout assign --zone local --capacity 1T "$(garage node id --quiet | cut -d@ -f1)"
        garage layout apply --version 1
    fi
    garage key info "$S3_KEY_ID" 2> /dev/null || garage key import --yes -n sandboxd "$S3_KEY_ID" "$S3_SECRET_KEY"
    garage key allow --create-bucket "$S3_KEY_ID"
    touch /tmp/ready
}

rm -f /tmp/ready
# Only the commands in this container use the secret, so each start can make a new one.
(umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > /tmp/rpc-secret)
set_up > /dev/null & # its output has the key
exec garage server
