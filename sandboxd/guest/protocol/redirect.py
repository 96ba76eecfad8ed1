"""How an attempt ends to have the shared network helper redirect a container's connections."""

from typing import Literal

Outcome = Literal[
    "done",
    "no_helper",  # the helper is not running, or does not answer
    "denied",  # the helper has no rights over this container, as under SELinux or with userns-remap
    "unsupported",  # the kernel has no nftables, as under gVisor
]
