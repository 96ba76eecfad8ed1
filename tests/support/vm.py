"""Docker 26 in a virtual machine with cgroup v2, whose power can be cut. It is emulated, and so slow."""

import subprocess

from . import images
from .daemon import free_port, wait_for
from .engines import ROOT, Engine

UNIT = """
[Unit]
Wants=dbus.socket
[Service]
ExecStartPre=/bin/sh -c 'until ip link set eth0 up; do sleep 1; done; ip addr replace 10.0.2.15/24 dev eth0'
ExecStart=/usr/sbin/dockerd --host tcp://0.0.0.0:2375 --tls=false --storage-driver overlay2 \
    --bridge none --iptables=false --ip6tables=false
Delegate=yes
LimitNOFILE=65536
TimeoutStartSec=infinity
Restart=on-failure
"""
MAKE_DISK = """
mkdir merged && mount -t overlay overlay -o "lowerdir=$PWD/extra:$1" merged
mount --bind "$2" merged/var/lib/docker
mkfs.ext4 -q -d merged disk 6G
"""
KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off apparmor=0 "
    "quiet systemd.unit=engine.service systemd.default_timeout_start_sec=600"
)


class Vm(Engine):
    BOOT_SECONDS = 600

    def __init__(self):
        super().__init__("vm")

    def cut_power(self):
        """Then it boots again."""
        self._process.kill()
        self._process.wait(60)
        self._boot()
        self.client = wait_for(self._connect, timeout=self.BOOT_SECONDS)

    def _start(self):
        with Engine("overlay2", data="vm") as loader:  # which is many times quicker than the VM
            for image in (images.default(), images.busybox()):
                loader.load(image)
        (self.folder / "extra/var/lib/docker").mkdir(parents=True)
        (self.folder / "extra/etc/systemd/system").mkdir(parents=True)
        (self.folder / "extra/etc/systemd/system/engine.service").write_text(UNIT)
        command = ["unshare", "--mount", "bash", "-ec", MAKE_DISK, "-", ROOT, self.data / "docker"]
        subprocess.run(command, cwd=self.folder, check=True)
        self._port = free_port()
        self.url = f"tcp://127.0.0.1:{self._port}"
        self._boot()

    def _boot(self):
        [kernel], [initrd] = (
            [f"/boot/{p.name}" for p in ROOT.glob(f"boot/{n}-*")] for n in ("vmlinuz", "initrd.img")
        )
        qemu = [
            *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "3072", "-nographic", "-no-reboot"),
            *("-kernel", kernel, "-initrd", initrd, "-append", KERNEL_OPTIONS),
            *(
                "-drive",
                "file=/mnt/disk,format=raw,if=virtio,cache=unsafe",
            ),  # only the VM's own cache is lost
            *("-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self._port}-:2375"),
        ]
        enter = 'mount --bind "$1" "$2/mnt"; mount --rbind /dev "$2/dev"; shift; exec chroot "$@"'
        self._launch(["unshare", "--mount", "bash", "-ec", enter, "-", self.folder, ROOT, *qemu])
