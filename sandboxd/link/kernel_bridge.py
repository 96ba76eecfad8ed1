"""Starts an IPython kernel, and translates between it and the guest.

The sandbox's own `python3` runs this file, since only that has ipykernel. It may be as old as Python 3.9.
The daemon sends the file's text, because the guest's volume holds only bytecode.

After that text, each line on stdin is a cell, as JSON with `code` and `env`. Each line on stdout is an event,
as JSON. A NUL byte says that the kernel is ready for a cell. SIGINT interrupts the cell. This process ends
with the kernel.
"""

import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

# Not `-m ipykernel_launcher`, which a file of that name in the working directory would replace.
LAUNCHER = "import sys; del sys.path[0]; from ipykernel import kernelapp; kernelapp.launch_new_instance()"
NO_IPYKERNEL = 127  # the exit code, which is also a shell's for a missing python3
TEXT_PER_EVENT = 64 << 10
ESCAPE = re.compile(r"\x1b\[[0-9;]*m")
SET_ENV = """(lambda os, env: (
    setattr(get_ipython(), "_env_before", {name: os.environ.get(name) for name in env}),
    os.environ.update(env),
))(__import__("os"), %r)"""
RESTORE_ENV = """(lambda os: [
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    for name, value in get_ipython()._env_before.items()
])(__import__("os"))"""


def start_kernel() -> Any:
    """Start the kernel, and return a client of it. Its sockets are files where no snapshot looks."""
    import zmq
    from jupyter_client import BlockingKernelClient, write_connection_file

    with suppress(OSError):  # pip installs there, and Python searches it only if it exists at the start
        os.makedirs(site.getusersitepackages(), exist_ok=True)
    folder = tempfile.mkdtemp(prefix="kernel-", dir="/dev/shm")
    file = f"{folder}/connection.json"
    write_connection_file(file, ip=f"{folder}/socket", transport="ipc", key=os.urandom(16).hex().encode())
    kernel = subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, "-f", file, "--HistoryManager.enabled=False"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"JPY_PARENT_PID": str(os.getpid())},
        start_new_session=True,
    )

    def exit_with_kernel() -> None:
        code = kernel.wait()
        os._exit(code if code >= 0 else 128 - code)

    threading.Thread(target=exit_with_kernel, daemon=True).start()
    signal.signal(signal.SIGINT, lambda *_: os.killpg(kernel.pid, signal.SIGINT))
    context = zmq.Context()
    context.setsockopt(zmq.RCVHWM, 0)  # or a slow reader would lose output
    context.setsockopt(zmq.RECONNECT_IVL, 10)
    client = BlockingKernelClient(connection_file=file, context=context)
    client.load_connection_file()
    client.start_channels(stdin=False, hb=False, control=False)
    client.wait_for_ready()
    shutil.rmtree(folder)  # the connections stay open
    return client


def run_cell(client: Any, code: str, env: dict[str, str]) -> None:
    if env:
        client.execute(SET_ENV % env, silent=True)
    cell = client.execute(code, allow_stdin=False, stop_on_error=False)
    if env:
        client.execute(RESTORE_ENV, silent=True)
    while True:
        message = client.get_iopub_msg()
        if message["parent_header"].get("msg_id") == cell:
            if message["content"].get("execution_state") == "idle":
                break
            report(message["msg_type"], message["content"])
    while client.shell_channel.msg_ready():  # the replies, which would pile up
        client.get_shell_msg()


def report(kind: str, content: dict[str, Any]) -> None:
    if kind == "stream":
        for start in range(0, len(content["text"]), TEXT_PER_EVENT):
            send(type=content["name"], data=content["text"][start : start + TEXT_PER_EVENT])
    elif kind in ("execute_result", "display_data"):
        send(type="result", data=content["data"], is_value=kind == "execute_result")
    elif kind == "error":
        traceback = ESCAPE.sub("", "\n".join(content["traceback"]))
        name, value = content["ename"], content["evalue"]
        send(type="exception", name=name, value=value[:TEXT_PER_EVENT], traceback=traceback[-TEXT_PER_EVENT:])
    elif kind == "execute_input":
        send(type="start", execution_count=content["execution_count"])


def send(**event: object) -> None:
    write(json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main() -> None:
    if not find_spec("ipykernel"):
        sys.exit(NO_IPYKERNEL)
    client = start_kernel()
    write(b"\0")
    for line in sys.stdin.buffer:
        run_cell(client, **json.loads(line))
        write(b"\0")


if __name__ == "__main__":
    main()
