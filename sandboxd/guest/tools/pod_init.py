"""A pod's init container. It copies the guest into the pod's volume, and sets up the pod's network.

The argument `unplug` disables the network, and `redirect` adds the rules that lead connections to the guest.
Both are permanent, since the sandbox lacks the capability to undo them.
"""

import fcntl
import shutil
import socket
import struct
import sys
from contextlib import suppress

from ..protocol.layout import DELIVERY, PROGRAM
from ..system import redirect

SIOCSIFFLAGS, SIOCGIFADDR = 0x8914, 0x8915


def main() -> None:
    shutil.copytree(PROGRAM, DELIVERY, dirs_exist_ok=True)
    interfaces = [struct.pack("16s24x", name.encode()) for _, name in socket.if_nameindex() if name != "lo"]
    addresses = []
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        for interface in interfaces:
            with suppress(OSError):  # it has no IPv4 address
                addresses.append(socket.inet_ntoa(fcntl.ioctl(handle, SIOCGIFADDR, interface)[20:24]))
            if "unplug" in sys.argv:
                fcntl.ioctl(handle, SIOCSIFFLAGS, interface)
    if "redirect" in sys.argv:
        try:
            redirect.add_rules(addresses)
        except OSError as error:  # the sandbox then uses the proxy variables
            print(f"The kernel refused the nftables rules: {error.strerror}.")
