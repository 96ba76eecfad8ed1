"""Moving through the filesystem by directory descriptor: paths can be longer than a system call takes."""

import os
import stat

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Cursor:
    """Opens directories one component at a time, keeping those on the way to the last one open."""

    def __init__(self, root: str = "/", *, readable: bool = True) -> None:
        """Descriptors that are not `readable` serve only as `dir_fd`, and cost FUSE no round trip."""
        self._flags = DIRECTORY if readable else DIRECTORY | os.O_PATH
        self._path = ""
        self._names: list[str] = []
        self._fds = [os.open(root, os.O_RDONLY | os.O_DIRECTORY)]

    def open(self, path: str) -> int:
        """The descriptor is ours, and valid until the next call. The root is ""."""
        if path != self._path:
            names = path.split("/")[1:]
            self._path = "?"
            while self._names != names[: len(self._names)]:
                self._names.pop()
                os.close(self._fds.pop())
            for name in names[len(self._names) :]:
                self._fds.append(os.open(name, self._flags, dir_fd=self._fds[-1]))
                self._names.append(name)
            self._path = path
        return self._fds[-1]

    def locate(self, path: str) -> tuple[int, str]:
        """The descriptor of the directory that holds `path`, and its name there."""
        folder, _, name = path.rpartition("/")
        return self.open(folder), name or "."

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())


def remove_tree(parent: int, name: str) -> None:
    """Remove an entry of any kind. Unlike shutil.rmtree, at any depth."""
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
