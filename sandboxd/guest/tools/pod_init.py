"""A pod's init container: it copies the guest into the pod's volume, and can disable the network."""

import fcntl
import shutil
import socket
import struct
import sys

from ..protocol.layout import DELIVERY, PROGRAM

SIOCSIFFLAGS = 0x8914


def main() -> None:
    shutil.copytree(PROGRAM, DELIVERY, dirs_exist_ok=True)
    if "unplug" in sys.argv:  # permanent, since the sandbox lacks the capability to undo it
        with socket.socket(type=socket.SOCK_DGRAM) as handle:
            for _, name in socket.if_nameindex():
                if name != "lo":
                    fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", name.encode(), 0))
