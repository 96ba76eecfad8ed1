"""Input past what a JSON body holds, which Inspect expects `exec` to take."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import CommandInterruptedError
from sandboxd.client.resources.commands import MAX_INLINE_STDIN
from tests.support.daemon import wait_for


def test_exec_takes_input_of_any_size(small):
    data = random.Random(0).randbytes(17 << 20)
    result = small.exec(["md5sum"], stdin=data).check()
    assert result.stdout_bytes.split()[0].decode() == hashlib.md5(data).hexdigest()

    for size in (MAX_INLINE_STDIN, MAX_INLINE_STDIN + 1):  # these take the most room in JSON
        assert int(small.exec("wc -c", stdin="😀" * size).stdout) == 4 * size

    assert small.exec("exit 3", stdin=data).exit_code == 3
    assert small.exec("sleep 99", stdin=data, timeout=0.2).timed_out
    for _ in range(2):
        assert (
            int(small.exec("cat >> once; wc -c < once", stdin="x" * (2 << 20), id="once").stdout) == 2 << 20
        )

    with ThreadPoolExecutor() as pool:
        cut_off = pool.submit(small.exec, "cat > /dev/null; touch fed; sleep 99", stdin=data)
        wait_for(lambda: small.exec("test -e fed").exit_code == 0)
        small.stop()
        with pytest.raises(CommandInterruptedError):
            cut_off.result()
