"""The guest's paths and addresses inside a sandbox."""

HOME = "/.sandboxd"
PROGRAM = f"{HOME}/guest"  # a read-only volume
COMMANDS = f"{HOME}/commands"
SHELLS = f"{HOME}/shells"
SERVICES = f"{HOME}/services"
CONTEXTS = f"{HOME}/contexts"
LOCAL = f"{HOME}/local"  # belongs to one container, and is in no snapshot
STAT_CACHES = f"{LOCAL}/listings"

XXHASH = "libxxhash.so.0"  # in PROGRAM's lib

DELIVERY = "/delivery"  # where a pod's init container mounts the volume for PROGRAM

SUDOERS = "/etc/sudoers.d/sandboxd-proxy"

NO_CGROUP = "SANDBOXD_NO_CGROUP"  # an environment variable of the guest

PROXY = ("127.0.0.1", 7449)
REDIRECTED_TCP, REDIRECTED_DNS = ("127.0.0.1", 7448), ("127.0.0.1", 7453)
OWN_ADDRESS = "198.18.0.1"  # the source of redirected connections
HELPER_SOCKET = f"{PROGRAM}/helper.sock"
SOCKET = "\0sandboxd"
UPLOAD_PREFIX = ".sandboxd-upload-"
MAX_METADATA = 1024  # characters in the keys and values of one file

UNSAVED = frozenset({"/proc", "/sys", "/dev", SUDOERS, PROGRAM, LOCAL})
"""The paths that no snapshot reads or writes, since the kernel, the guest or the engine owns them."""
UNSAVED |= {"/.dockerenv", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}
ENGINE_MOUNTS = frozenset({"/run/.containerenv", "/run/secrets"})
"""Podman's mounts. Snapshots omit them only where they are mount points; elsewhere they are the user's."""


def command_line(module: str) -> list[str]:
    """Build the argv that runs the guest's `module` with the guest's own loader, libraries and Python.

    The interpreter is named `sandboxd`, so that `pkill python` misses it.
    """
    loader = [f"{PROGRAM}/lib/ld.so", "--library-path", f"{PROGRAM}/lib"]
    interpreter = [f"{PROGRAM}/bin/sandboxd", "-I", "-S", "-X", "utf8"]
    return [*loader, *interpreter, "-c", f"from guest.{module} import main; main()"]
