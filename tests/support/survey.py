"""Run inside a sandbox: prints all that a snapshot promises to keep of the folders given."""

import hashlib
import json
import os
import stat
import sys

found, inodes = {}, {}
for top in sys.argv[1:]:
    for folder, folders, files, fd in os.fwalk(top):
        for name in folders + files:
            path, status = f"{folder}/{name}", os.lstat(name, dir_fd=fd)
            if stat.S_ISSOCK(status.st_mode):
                continue
            entry = found[path] = [status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns]
            if stat.S_ISLNK(status.st_mode):
                entry.append(os.readlink(name, dir_fd=fd))
            elif not stat.S_ISFIFO(status.st_mode):
                opened = os.open(name, os.O_RDONLY, dir_fd=fd)
                entry.append({key: os.getxattr(opened, key).hex() for key in os.listxattr(opened)})
                if stat.S_ISREG(status.st_mode):
                    with open(opened, "rb", closefd=False) as file:
                        entry += [status.st_size, hashlib.file_digest(file, "sha256").hexdigest()]
                os.close(opened)
            if not stat.S_ISDIR(status.st_mode):
                inodes.setdefault((status.st_dev, status.st_ino), []).append(path)
for paths in inodes.values():
    for path in paths:
        found[path].append(sorted(paths))
print(json.dumps(found))
