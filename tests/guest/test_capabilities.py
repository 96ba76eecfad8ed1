import pytest

from tests.support.boxes import python, run

PTRACE_SEIZE = "import ctypes, sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0))"


def can_root_trace_another_user(box):
    pid = run(box, "sleep 600 & echo $!", user="1000")
    return python(box, PTRACE_SEIZE, pid) == "0\n"


def test_a_program_that_carries_the_capability_to_bind_low_ports_runs(small):
    run(small, "cp /bin/busybox /tmp/busybox")
    effective_net_bind_service = "01000002" + "00040000" + "00" * 12
    setcap = "import os, sys; os.setxattr('/tmp/busybox', 'security.capability', bytes.fromhex(sys.argv[1]))"
    python(small, setcap, effective_net_bind_service)
    assert run(small, ["/tmp/busybox", "echo", "ran"], user="1000") == "ran\n"


def test_root_cannot_trace_other_users(small):
    assert not can_root_trace_another_user(small)


@pytest.mark.slow
def test_an_operator_can_allow_tracing(new_daemon):
    assert can_root_trace_another_user(new_daemon(allow_ptrace=True).start().client.sandbox("a"))
