# Shared by the set-up scripts. They keep to bash 3.2, which is what macOS has.

say() { echo "setup: $*" >&2; }
fail() { say "$@"; exit 1; }
have() { command -v "$1" > /dev/null; }

on_macos() { [ "$(uname -s)" = Darwin ]; }
on_debian() { ! on_macos && have apt-get; }
can_install() { on_debian && [ "$(id -u)" = 0 ]; }

# apt_install PACKAGE [OPTION...]
apt_install() {
    say "Installing $1 with apt-get."
    if [ -z "${apt_updated:-}" ]; then
        apt-get update -qq >&2 || say "apt-get update failed. Trying with the package lists at hand."
        apt_updated=1
    fi
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@" >&2 < /dev/null ||
        fail "Could not install $1. apt-get says why, above."
}

# conda_install NAME WHAT [PACKAGE...]: for programs that Debian lacks, or has too old.
conda_install() {
    local packages="${*:3}"
    local command="micromamba create -y -p .tools/$1 --override-channels -c conda-forge ${packages:-$1}"
    if ! can_install || ! have micromamba; then
        fail "$2 is missing. Put it on PATH, or get micromamba and run: $command"
    fi
    say "Installing $1 into .tools with micromamba."
    rm -rf ".tools/$1" # what an interrupted attempt left
    $command --quiet >&2 < /dev/null || fail "Could not install $1. micromamba says why, above."
}

# Sets $compose. Version 1, which Debian 12 has, cannot wait for health checks.
find_compose() {
    for compose in "docker compose" docker-compose .tools/docker-compose/bin/docker-compose; do
        case "$($compose up --help 2> /dev/null)" in *--wait*) return 0 ;; esac
    done
    return 1
}

how_to_install() {
    if on_debian; then
        echo "Install it with: sudo apt-get install $1"
    else
        echo "Install it with this system's package manager (Debian calls it $1)."
    fi
}
