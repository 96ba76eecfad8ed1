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
protect(3)
memory[:3] = b"new"
memory.flush()
"""
HIDDEN = {
    "setuid": ("mapped", "os.setuid(1234)"),
    "read-only for now": ("mapped", "protect(1)"),
    "deleted name": ("twin", "os.unlink('twin')"),
    "newline": ("new\nline", ""),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_a_second_write_to_the_same_page_is_saved(box, case):
    name, hide = HIDDEN[case]
    box.update(snapshot_interval=None)
    box.write_file(name, "-" * 5000)
    if case == "deleted name":
        run(box, "ln twin mapped")
    program = MAPPER.format(name=name, hide=hide)
    mapper = box.spawn(["python3", "-c", program], user="root", keep_stdin_open=True)
    wait_for(lambda: box.command(mapper.id).stdout)
    box.snapshot()
    box.write_stdin(mapper.id, "\n")
    assert box.wait(mapper.id).exit_code == 0
    cycle(box)
    assert box.read_file(name if case == "newline" else "mapped")[:3] == b"new"
