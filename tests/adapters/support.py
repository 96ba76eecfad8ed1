"""What the suites share."""

import os
import uuid

import anyio

PREFIX = os.environ["TEST_SANDBOX"]
BUSYBOX = os.environ["TEST_BUSYBOX"]


def endless():
    """Text for a command that never ends, and that no other has."""
    return f"sleep 999 && echo {uuid.uuid4().hex}"


def find(box, text):
    return next((command for command in box.commands() if text in command.command), None)


async def until(condition):
    with anyio.fail_after(90):
        while not (value := condition()):
            await anyio.sleep(0.05)
    return value


async def assert_cancelling_kills(box, run):
    text = endless()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, text)
        command = await until(lambda: find(box, text))
        tasks.cancel_scope.cancel()
    assert (await anyio.to_thread.run_sync(lambda: box.wait(command.id, timeout=90))).exit_code == 137
