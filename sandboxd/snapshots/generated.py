"""Recognises the folders that programs fill: dependencies, caches, and the system's own files."""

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
MARKERS = ("CACHEDIR.TAG", "conda-meta", "pyvenv.cfg")
"""A folder of any name is a cache or an environment if it contains one of these."""


def is_generated(trees: Trees, path: str, folder: Entry | None) -> bool:
    if not (folder and folder.is_dir):
        return False
    return folder.name in NAMES or path in PATHS or any(trees.child(folder, name) for name in MARKERS)
