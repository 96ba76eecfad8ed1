#!/usr/bin/env bash
# Sees to a running Docker engine and the programs that make images. --tests adds what the tests need,
# --cluster what those on Kubernetes do, --engines what those on other engines do, and --bench what the
# benchmarks do.
# --compose sees to the engine and Compose alone.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/common.sh

ENGINE_LOG=.tools/dockerd.log

engine_answers() { engine_said=$(docker version 2>&1); }

# Only the system's own engine is ours to install or start.
engine_is_elsewhere() {
    case "${DOCKER_HOST:-}" in
        "" | unix:///var/run/docker.sock | unix:///run/docker.sock) ;;
        *) chosen="DOCKER_HOST ($DOCKER_HOST)" && return 0 ;;
    esac
    local context
    context=$(docker context show 2> /dev/null) || context=${DOCKER_CONTEXT:-default}
    chosen="the Docker context $context"
    [ "$context" != default ]
}

explain_engine() {
    local join="sudo usermod -aG docker $(id -un)"
    if ! have docker; then
        if on_macos; then
            fail "Docker is missing. Install Docker Desktop, or: brew install colima docker && colima start"
        fi
        say "Docker is missing. $(how_to_install docker.io)"
        fail "Then, unless you are root, run: $join, and log in again."
    fi
    case "$engine_said" in
        *[Pp]"ermission denied"*)
            if on_macos; then fail "This user may not use Docker's socket. Start Docker as this user."; fi
            fail "This user may not use Docker's socket. Run: $join, then log in again."
            ;;
    esac
    if on_macos; then
        fail "The Docker engine does not answer. Start Docker Desktop (open -a Docker), or: colima start"
    elif engine_is_elsewhere; then
        fail "The Docker engine named by $chosen does not answer. Start it, or choose another."
    fi
    fail "The Docker engine is not running. Start it with: sudo systemctl start docker"
}

start_engine() {
    say "Starting the Docker engine."
    local log="its log (journalctl -u docker, or /var/log/docker.log)"
    if ! systemctl start docker 2> /dev/null && ! service docker start >&2; then
        say "No service manager could. Running dockerd itself, with its log in $ENGINE_LOG."
        mkdir -p .tools
        setsid dockerd > $ENGINE_LOG 2>&1 < /dev/null &
        log=$ENGINE_LOG
    fi
    local tries=0
    until engine_answers; do
        tries=$((tries + 1))
        [ $tries -lt 60 ] || fail "The Docker engine did not come up. See $log."
        sleep 1
    done
}

ensure_engine() {
    if engine_answers; then return; fi
    if engine_is_elsewhere; then
        have docker || return 0 # sandboxd needs no docker program, and says so if the engine is absent
        explain_engine
    fi
    can_install || explain_engine
    if ! have docker || ! have dockerd; then
        apt_install docker.io --no-remove # never in place of a Docker from another source
    fi
    engine_answers || start_engine
}

# Where a registry can be reached, images are pulled instead, so these are no reason to stop.
ensure_optional() {
    local program=$1 package=$2 purpose=$3
    if have "$program" || on_macos; then return; fi
    if can_install; then
        apt_install "$package"
    else
        say "Without $package, $purpose is pulled from a registry. Out of reach of one? $(how_to_install "$package")"
    fi
}

ensure_test_programs() {
    local program
    for program in curl git openssl tmux chromium rsync ssh:openssh-client; do # PROGRAM, or PROGRAM:PACKAGE
        if ! have "${program%:*}"; then
            can_install || fail "The tests need ${program%:*}. $(how_to_install "${program#*:}")"
            apt_install "${program#*:}"
        fi
    done
    ensure_optional busybox busybox-static "the tests' busybox image"
    if have busybox && ldd "$(command -v busybox)" > /dev/null 2>&1; then # it must run in an empty image
        can_install || fail "The tests need a static busybox. $(how_to_install busybox-static)"
        apt_install busybox-static
    fi
}

ensure_compose() {
    find_compose || conda_install docker-compose "Docker Compose 2 or newer"
}

# Debian keeps the server's programs off PATH. tests/support/services.py looks in the same places.
have_postgres() {
    have initdb || compgen -G "${POSTGRES_ROOT:-/usr/lib/postgresql}/*/bin/initdb" > /dev/null
}

ensure_test_services() {
    if ! have_postgres; then
        can_install || fail "The tests need PostgreSQL's initdb on PATH. $(how_to_install postgresql)"
        apt_install postgresql
    fi
    if ! have pgbouncer && [ ! -x "${SBIN:-/usr/sbin}/pgbouncer" ]; then
        can_install || fail "The tests need pgbouncer. $(how_to_install pgbouncer)"
        apt_install pgbouncer
    fi
    have minio || [ -x .tools/minio-server/bin/minio ] || conda_install minio-server "MinIO's server"
    have garage || [ -x .tools/garage/bin/garage ] || conda_install garage "Garage"
    have tsc || [ -x .tools/typescript/bin/tsc ] || conda_install typescript "TypeScript with Node"
    ensure_compose
}

ensure_cluster_programs() {
    have ip || apt_install iproute2
    have containerd || apt_install containerd
    [ -x /usr/lib/cni/bridge ] || apt_install containernetworking-plugins
    [ -x .tools/kubernetes/bin/kubelet ] ||
        conda_install kubernetes "Kubernetes" kubernetes-{server,node,client}=1.34 etcd
}

# A Debian 13 root with the engines that tests/support/engines.py starts, and the kernel and emulator of its VM.
ensure_engine_root() {
    local root=.tools/engines
    local packages="docker.io docker-cli podman crun catatonit uidmap rootlesskit slirp4netns docker-registry"
    packages="$packages iproute2 procps linux-image-cloud-amd64 systemd-sysv udev dbus-user-session apparmor"
    packages="$packages qemu-system-x86"
    if [ "$(cat $root/packages 2> /dev/null)" = "$packages" ]; then return; fi
    say "Making a Debian root with other engines in $root. This takes a few minutes."
    rm -rf --one-file-system $root
    mkdir -p .tools
    mmdebstrap --quiet --variant=minbase --include="$packages" \
        --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' trixie $root >&2 < /dev/null ||
        fail "Could not make $root. mmdebstrap says why, above."
    echo "$packages" > $root/packages
}

ensure_engine
if [ "${1:-}" = --compose ]; then
    ensure_compose
    exit
fi
ensure_optional mmdebstrap mmdebstrap "the default image's base"
if [ -n "${1:-}" ]; then
    ensure_test_programs
    ensure_test_services
fi
if [ "${1:-}" = --cluster ]; then
    can_install || fail "The tests start a cluster of their own, which needs root on Debian or Ubuntu."
    ensure_cluster_programs
elif [ "${1:-}" = --engines ]; then
    can_install || fail "The tests start engines of their own, which needs root on Debian or Ubuntu."
    ensure_engine_root
elif [ "${1:-}" = --bench ] && can_install; then
    ensure_cluster_programs
fi
if [ "${1:-}" = --bench ] && ! { have restic && have zstd; }; then
    can_install || fail "The benchmarks need restic and zstd. $(how_to_install 'restic zstd')"
    apt_install restic zstd
fi
