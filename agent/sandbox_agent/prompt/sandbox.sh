#!/bin/sh
# sandbox-agent's `sandbox` command, version 1
#
# It has no credentials. It leaves a request under the id of its session, which is the pid of the agent's
# command, and waits for the run that started that command to leave a reply.
if [ -t 0 ]; then
    echo "sandbox: This works only in the agent's commands. Use sandboxd outside the sandbox." >&2
    exit 1
fi
folder=/dev/shm/sandbox-agent # which is in no snapshot, so that a restore repeats no request
[ -d $folder ] || mkdir -p -m 1777 $folder || exit
read -r _ _ _ _ _ session _ < /proc/$$/stat
base=$folder/$session-$$
trap 'rm -f "$base.draft" "$base.request" "$base.reply"' EXIT
umask 022
printf '%s\0' "$PWD" "$PATH" "$@" > "$base.draft" && mv "$base.draft" "$base.request" || exit
until [ -e "$base.reply" ]; do
    if [ ! -e "/proc/$session" ]; then
        echo "sandbox: The command that started this has ended. Do not run it in the background." >&2
        exit 1
    fi
    sleep 0.05 2> /dev/null || sleep 1
done
{
    read -r status
    [ "$status" = 0 ] || exec >&2
    while IFS= read -r line; do printf '%s\n' "$line"; done
} < "$base.reply"
exit "$status"
