"""What a cluster will not tell: an image's defaults, and whether a pod is cut off. One line of JSON."""

import json
import os
import socket
import sys
from contextlib import suppress

from . import cgroup
from .users import find_user

PORT = 7448


def main() -> None:
    if sys.argv[1:] == ["listen"]:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        with socket.create_server(("", PORT), family=family, dualstack_ipv6=both) as listener:
            print("{}", flush=True)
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
        "reached": any(map(_reaches, sys.argv[1:])),
        "dies_whole": cgroup.dies_whole(),
    }
    print(json.dumps(facts))


def _reaches(host: str) -> bool:
    with suppress(OSError), socket.create_connection((host, PORT), timeout=3):
        return True
    return False
