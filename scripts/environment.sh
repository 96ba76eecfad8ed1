#!/usr/bin/env bash
# Makes .venv and installs this checkout into it. Does nothing when that is up to date.
# With --no-dev it leaves out the tools for testing and linting, which running the daemon does not need.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/common.sh

FOLDER=.venv/made-in
STAMP=.venv/installed-from

new_enough() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; }

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        new_enough "$PYTHON" || fail "PYTHON is $PYTHON, which is not Python 3.11 or newer."
        python=$PYTHON
        return
    fi
    for python in python3 python3.11 python3.12 python3.13 python3.14 python3.15; do
        if new_enough "$python"; then return; fi
    done
    local how="Install it"
    if on_macos; then how="Install it (brew install python)"; fi
    fail "Python 3.11 or newer is not on PATH. $how, or name one: make PYTHON=/path/to/python3"
}

make_venv() {
    find_python
    if ! "$python" -c 'import ensurepip, venv' 2> /dev/null; then
        local package="${python##*/}-venv"
        can_install || fail "Python's venv module is missing. $(how_to_install "$package")"
        apt_install "$package"
    fi
    say "Making .venv with $python."
    "$python" -m venv --clear .venv
}

# An environment holds absolute paths, so one that was moved or copied here is of no use.
usable() {
    new_enough .venv/bin/python && [ -f .venv/bin/pip ] || return 1
    [ ! -f $FOLDER ] || [ "$(cat $FOLDER)" = "$(pwd -P)" ]
}

usable || make_venv
[ -f $FOLDER ] || pwd -P > $FOLDER # never rewritten: another make may be reading it

complete=$(cat pyproject.toml requirements.lock | cksum)
if [ "${1:-}" = --no-dev ]; then
    wanted="$complete no-dev" target=. what="its dependencies"
else
    wanted=$complete target='.[dev]' what="its development tools"
fi
installed=$(cat $STAMP 2> /dev/null || true)
if [ "$installed" = "$wanted" ] || [ "$installed" = "$complete" ]; then exit 0; fi
say "Installing sandboxd and $what into .venv."
# uv takes seconds where pip takes minutes, but knows nothing of pip's configuration.
{ have uv && uv pip install --quiet --python .venv/bin/python -c requirements.lock -e "$target"; } ||
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -c requirements.lock -e "$target" ||
    fail "Could not install the dependencies. pip says why, above."
# Compiling all of it would take minutes, so this compiles what our two programs load.
PYTHONDONTWRITEBYTECODE='' .venv/bin/python -c 'import sandboxd.cli.app, sandboxd.daemon, sandbox_agent.cli.app'
echo "$wanted" > $STAMP
