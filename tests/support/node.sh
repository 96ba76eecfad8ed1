#!/usr/bin/env bash
# A Kubernetes node, in namespaces of its own and its own folder. Arguments: its number, the control plane's
# address, and kubelet.
set -euo pipefail
number=$1 gateway=$2 kubelet=$3

echo ready
read -r # once eth0 is here
hostname "node-$number"
ip link set lo up
ip address add "${gateway%.*}.$((10 + number))/24" dev eth0
ip link set eth0 up
ip route add default via "$gateway"

mount -t tmpfs tmpfs /run
for name in lib log; do
    mkdir -p $name
    mount --bind $name /var/$name
done
# kubelet would set these for the whole machine.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$key" > "/run/${key##*/}"
    mount --bind "/run/${key##*/}" "/proc/sys/$key"
done
mount --make-rshared /

containerd --config containerd.toml >> containerd.log 2>&1 &
until ctr --address containerd.sock --connect-timeout 1s version > /dev/null 2>&1; do sleep 0.1; done
echo ready
read -r # once it has its images
"$kubelet" --config kubelet.json --kubeconfig ../admin.json --node-ip "${gateway%.*}.$((10 + number))" >> kubelet.log 2>&1
