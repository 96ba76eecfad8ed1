"""A program that writes to one page of a file twice, through mmap. The second write changes no timestamp.

It gives up root first, which hides its mappings from the guest. It runs on the guest's Python, which has no
mmap module. The arguments are the file and the two texts.
"""

import ctypes
import os
import sys

PAGE, READ_WRITE, SHARED, SYNC = 4096, 3, 1, 4

path, first, second = sys.argv[1:]
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
os.ftruncate(fd, len(first))
page = ctypes.c_void_p(libc.mmap(None, ctypes.c_size_t(PAGE), READ_WRITE, SHARED, fd, ctypes.c_long(0)))
os.setuid(1234)
ctypes.memmove(page, first.encode(), len(first))
print("written", flush=True)
if sys.stdin.read():
    ctypes.memmove(page, second.encode(), len(second))
    sys.exit(libc.msync(page, ctypes.c_size_t(PAGE), SYNC))
