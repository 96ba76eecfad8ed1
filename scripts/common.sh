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

how_to_install() {
    if on_debian; then
        echo "Install it with: sudo apt-get install $1"
    else
        echo "Install it with this system's package manager (Debian calls it $1)."
    fi
}
