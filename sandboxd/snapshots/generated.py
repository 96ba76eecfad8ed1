"""Recognises the folders that programs fill: dependencies, caches, and the system's own files."""

from .difference import Difference
from .trees import Entry, Trees

NAMES = frozenset({
    ".git", ".hg", ".svn",
    ".venv", "site-packages", "dist-packages", "__pycache__", ".tox", ".nox",
    ".ipynb_checkpoints", ".ipython",
    "node_modules", ".npm", ".pnpm-store", ".yarn", ".bun", ".next", ".nuxt", ".svelte-kit", ".turbo",
    ".cache", ".gradle", ".m2", ".rustup", ".terraform", ".vscode-server",
})  # fmt: skip
PATHS = frozenset({
    "/bin", "/lib", "/lib64", "/sbin", "/run",
    "/usr/bin", "/usr/include", "/usr/lib", "/usr/libexec", "/usr/sbin", "/usr/share",
    "/usr/local/include", "/usr/local/lib", "/usr/local/share",
    "/var/cache", "/var/log", "/var/lib/apt", "/var/lib/dpkg",
    "/var/lib/sandbox-agent", "/tmp/agent-output",
})  # fmt: skip
VENV_CONTENT = frozenset({
    "pyvenv.cfg", "bin", "etc", "include", "lib", "lib64", "man", "share",
    ".gitignore", ".lock", "CACHEDIR.TAG",
})  # fmt: skip


def is_generated(trees: Trees, difference: Difference) -> bool:
    """Whether a path is a generated folder, on each side that has it."""
    path, *sides = difference
    is_known = path in PATHS or path.rpartition("/")[2] in NAMES
    return all(side.is_dir and (is_known or _has_marker(trees, side)) for side in sides if side)


def _has_marker(trees: Trees, folder: Entry) -> bool:
    """Recognise an environment or a cache of any name, but not a project that is also its own venv."""
    if trees.child(folder, "pyvenv.cfg"):
        return all(child.name in VENV_CONTENT for child in trees.iter_children(folder))
    return any(trees.child(folder, name) for name in ("CACHEDIR.TAG", "conda-meta"))
