#!/usr/bin/env bash
# PID 1 of a container engine that runs in namespaces of its own, beside a registry on its loopback.
# Arguments: the kind of engine, the Debian root, a folder for its data, and one for its socket.
set -euo pipefail
kind=$1 root=$2 data=$3 run=$4
socket=unix://$run/docker.sock

# Mounted anew, they show only the engine's own cgroup and those below it.
mount_cgroups() {
    local path type options
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    while read -r path type options; do
        if [[ $kind = no-cpu && ,$options, = *,cpu,* ]]; then continue; fi
        mkdir -p ".$path"
        mount -t "$type" -o "$options" "$type" ".$path"
    done < <(findmnt --noheadings --raw --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS | grep ^/sys/)
    if [ -e sys/fs/cgroup/cgroup.procs ]; then # on cgroup v2, only a leaf may hold processes
        mkdir sys/fs/cgroup/engine
        for pid in $(< sys/fs/cgroup/cgroup.procs); do echo "$pid" > sys/fs/cgroup/engine/cgroup.procs || true; done
    fi
}

enter_root() {
    local new=$run/root folder
    mkdir "$new"
    mount -t tmpfs tmpfs "$new"
    mkdir "$new"/{upper,work,merged} # several engines share the root, so each writes to a layer of its own
    mount -t overlay overlay -o "lowerdir=$root,upperdir=$new/upper,workdir=$new/work" "$new/merged"
    cd "$new/merged"
    mount -t proc proc proc
    mount -t sysfs sysfs sys
    mount_cgroups
    mount --rbind /dev dev
    mount -t tmpfs tmpfs dev/shm
    mount -t tmpfs -o mode=755 tmpfs run
    for folder in "$data" "$run"; do
        mkdir -p ".$folder"
        mount --bind "$folder" ".$folder"
    done
    mkdir old
    pivot_root . old
    cd /
    export PATH=/usr/sbin:/usr/bin
    hash -r
    umount --lazy /old
    mount --make-rshared /
    ip link set lo up
}

start_registry() {
    cat > /run/registry.yaml <<END
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: /run/registry}}
http: {addr: "127.0.0.1:5000"}
END
    "$@" docker-registry serve /run/registry.yaml &
}

start_podman() {
    cat > /etc/containers/containers.conf <<END
[containers]
netns = "none"
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=$(ulimit -Hu):$(ulimit -Hu)"]
[engine]
runtime = "runc" # crun refuses hybrid cgroups
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "$data"
END
    printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' > /etc/containers/registries.conf
    podman --root "$data/storage" system service --time 0 "$socket"
}

# It has no systemd to give it cgroups, so it can enforce no limit.
start_rootless() {
    useradd --create-home --uid 1000 user
    chown user: "$data" "$run"
    install --directory --owner user /run/user
    mount -t tmpfs -o mode=755 tmpfs /dev/net
    mknod --mode 666 /dev/net/tun c 10 200
    HOME=/home/user XDG_RUNTIME_DIR=/run/user setpriv --reuid user --regid user --clear-groups \
        /usr/share/docker.io/contrib/dockerd-rootless.sh "${docker_options[@]}" --storage-driver overlay2 &
    until [ -S "$run/docker.sock" ]; do kill -0 $! && sleep 0.1 || exit; done
    start_registry nsenter --net --target "$(< /run/user/dockerd-rootless/child_pid)" # it has a loopback of its own
    wait
}

docker_options=(--host "$socket" --data-root "$data/docker" --bridge none)
docker_options+=(--iptables=false --ip6tables=false --ip-forward=false --ip-masq=false)
enter_root
[ "$kind" = rootless ] || start_registry
case $kind in
    overlay2 | no-cpu) dockerd "${docker_options[@]}" --storage-driver overlay2 ;;
    containerd)
        echo '{"features": {"containerd-snapshotter": true}}' > /run/daemon.json
        dockerd "${docker_options[@]}" --config-file /run/daemon.json
        ;;
    podman) start_podman ;;
    rootless) start_rootless ;;
esac
