"""Writes through mmap that a snapshot cannot find by a path in /proc/PID/maps."""

import pytest

from tests.support.boxes import cycle, run
from tests.support.daemon import wait_for

MAPPER = """
import ctypes, mmap, os, sys, time
file = open({name!r}, "r+b")
memory = mmap.mmap(file.fileno(), 0)
start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
protect = lambda mode: ctypes.CDLL(None).mprotect(start, len(memory), mode)
memory[:3] = b"old"
{hide}
while time.time() < os.fstat(file.fileno()).st_ctime + 2.5:  # a scan reads a newer file again anyway
    time.sleep(0.1)
print("written", flush=True)
sys.stdin.readline()
before = os.fstat(file.fileno()).st_ctime_ns
protect(3)
memory[:3] = b"new"
memory.flush()
print("seen" if os.fstat(file.fileno()).st_ctime_ns != before else "unseen")
"""
HIDDEN = {
    "setuid": ("mapped", "os.setuid(1234)"),
    "read-only for now": ("mapped", "protect(1)"),
    "deleted name": ("twin", "os.unlink('twin')"),
    "newline": ("new\nline", ""),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", HIDDEN)
def test_a_second_write_to_the_same_page_is_saved(box, case):
    name, hide = HIDDEN[case]
    box.update(snapshot_interval=None)
    path = name if case == "newline" else "mapped"
    box.write_file(path, "-" * 5000)
    program = MAPPER.format(name=name, hide=hide)
    for _ in range(4):  # if the disk is synced meanwhile, the write moves the ctime, and any scan finds it
        if case == "deleted name":
            run(box, "ln mapped twin")
        mapper = box.spawn(["python3", "-c", program], user="root", keep_stdin_open=True)
        wait_for(lambda id=mapper.id: box.command(id).stdout)
        box.snapshot()
        box.write_stdin(mapper.id, "\n")
        done = box.wait(mapper.id)
        assert done.exit_code == 0
        if "unseen" in done.stdout:
            break
    cycle(box)
    assert box.read_file(path)[:3] == b"new"
