"""File operations relative to directory descriptors, since a path can be too long for a system call."""

import os
import stat

from .layout import UPLOAD_PREFIX

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Cursor:
    """Opens directories one component at a time, and keeps the last one's ancestors open for reuse."""

    def __init__(self, root: str = "/", *, readable: bool = True) -> None:
        """With `readable` false, descriptors serve only as `dir_fd`, and cost FUSE no round trip."""
        self._flags = DIRECTORY if readable else DIRECTORY | os.O_PATH
        self._path = ""
        self._names: list[str] = []
        self._fds = [os.open(root, os.O_RDONLY | os.O_DIRECTORY)]

    def open(self, path: str) -> int:
        """Return a descriptor of the directory `path`, where "" is the root.

        The cursor owns the descriptor, which is valid until the next call.
        """
        if path != self._path:
            names = path.split("/")[1:]
            self._path = "?"  # matches no path, in case an open below fails
            while self._names != names[: len(self._names)]:
                self._names.pop()
                os.close(self._fds.pop())
            for name in names[len(self._names) :]:
                self._fds.append(os.open(name, self._flags, dir_fd=self._fds[-1]))
                self._names.append(name)
            self._path = path
        return self._fds[-1]

    def locate(self, path: str) -> tuple[int, str]:
        """Return a descriptor of the directory that holds `path`, and the name within that directory."""
        folder, _, name = path.rpartition("/")
        return self.open(folder), name or "."

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())


def temporary_name() -> str:
    """Make a name for a file that is renamed once it is complete. Snapshots leave such names out."""
    return UPLOAD_PREFIX + os.urandom(8).hex()


def remove_tree(parent: int, name: str) -> None:
    """Remove an entry of any kind, with all below it. Unlike shutil.rmtree, this works at any depth."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        return os.unlink(name, dir_fd=parent)
    stack: list[tuple[int, int, str, list[str]]] = []

    def enter(parent_fd: int, name: str) -> None:
        fd = os.open(name, DIRECTORY, dir_fd=parent_fd)
        folders: list[str] = []
        stack.append((parent_fd, fd, name, folders))
        for entry in list(os.scandir(fd)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                os.unlink(entry.name, dir_fd=fd)

    try:
        enter(parent, name)
        while stack:
            parent_fd, fd, name, folders = stack[-1]
            if folders:
                enter(fd, folders.pop())
            else:
                os.close(stack.pop()[1])
                os.rmdir(name, dir_fd=parent_fd)
    finally:
        for _, fd, _, _ in stack:
            os.close(fd)
