"""Where the guest keeps things inside a sandbox."""

HOME = "/.sandboxd"
PROGRAM = f"{HOME}/guest"  # a read-only volume
COMMANDS = f"{HOME}/commands"
SHELLS = f"{HOME}/shells"
SERVICES = f"{HOME}/services"
LOCAL = f"{HOME}/local"  # stays with the container
STAT_CACHES = f"{LOCAL}/listings"

DELIVERY = "/delivery"  # where a pod's init container has that volume

SUDOERS = "/etc/sudoers.d/sandboxd-proxy"

NO_CGROUP = "SANDBOXD_NO_CGROUP"  # an environment variable of the guest

PROXY = ("127.0.0.1", 7449)
SOCKET = "\0sandboxd"
UPLOAD_PREFIX = ".sandboxd-upload-"

# The kernel's, the engine's and our own. No snapshot reads or writes these.
UNSAVED = frozenset(
    {
        "/proc",
        "/sys",
        "/dev",
        "/.dockerenv",
        "/etc/hosts",
        "/etc/hostname",
        "/etc/resolv.conf",
        SUDOERS,
        PROGRAM,
        LOCAL,
    }
)
# Podman's. They are left out only where they are mount points, since elsewhere they are the user's files.
ENGINE_MOUNTS = frozenset({"/run/.containerenv", "/run/secrets"})


def command_line(module: str) -> list[str]:
    """Run `module` on our own loader and libraries, under a name that `pkill python` misses."""
    loader = [f"{PROGRAM}/lib/ld.so", "--library-path", f"{PROGRAM}/lib"]
    interpreter = [f"{PROGRAM}/bin/sandboxd", "-I", "-S", "-X", "utf8"]
    return [*loader, *interpreter, "-c", f"from guest.{module} import main; main()"]
