"""A program that reports, as one line of JSON, what the Kubernetes API does not tell.

It reports an image's default user, directory and environment, and whether the pod can reach the hosts in its
arguments. With the argument `listen`, it is the server that another probe tries to reach.
"""

import fcntl
import json
import os
import socket
import struct
import sys
import time
from contextlib import suppress

from ..system import cgroup
from ..system.users import find_user

PORT = 7448
TRY_SECONDS = 3
SIOCGIFFLAGS, IFF_UP = 0x8913, 1


def main() -> None:
    if sys.argv[1:] == ["listen"]:
        dual_stack = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual_stack else socket.AF_INET
        with socket.create_server(("", PORT), family=family, dualstack_ipv6=dual_stack) as listener:
            while True:
                listener.accept()[0].close()
    user = find_user(str(os.getuid()))
    with open("/proc/self/environ", errors="replace") as file:  # Python has added to os.environ
        env = dict(item.partition("=")[::2] for item in file.read().split("\0") if item)
    added = {"HOSTNAME": os.uname().nodename, "HOME": user.home}
    facts = {
        "user": f"{user.uid}" if user.gid == os.getgid() else f"{user.uid}:{os.getgid()}",
        "cwd": os.getcwd(),
        "env": {k: v for k, v in env.items() if added.get(k) != v and not k.startswith("KUBERNETES_")},
        "interfaces": [name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)],
        "reached": any(map(_can_connect, sys.argv[1:])),
        "dies_whole": cgroup.oom_kills_all(),
    }
    print(json.dumps(facts))


def _is_up(name: str) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        reply = fcntl.ioctl(handle, SIOCGIFFLAGS, struct.pack("16s24x", name.encode()))
    return bool(struct.unpack_from("16xH", reply)[0] & IFF_UP)


def _can_connect(host: str) -> bool:
    """Try to connect to `host` for a few seconds, since a new pod's network may refuse at first."""
    deadline = time.monotonic() + TRY_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host, PORT), timeout=TRY_SECONDS):
            return True
        time.sleep(0.2)
    return False
