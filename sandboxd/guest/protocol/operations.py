"""The table of the operations that a daemon can call on a guest. Both ends of the link read it.

To add an operation, add a row here and a handler in `guest/server.py`. The guest refuses to start if the two
differ. Never rename an operation: after an upgrade, running containers still have the older guest, which
answers a name that it does not know with `guest_outdated`.
"""

from functools import partial
from typing import NamedTuple

GENERAL = "calls, streams and sockets"
PREVIEWS = "connections to its previews"
SHORT = "short calls"


class Operation(NamedTuple):
    summary: str
    counts_as_use: bool = True
    """Whether a call restarts the idle timer, waits during a freeze, and is refused or cancelled by a seal.
    A pause refuses it too.

    A peek, which is a request with `looking` set, does none of these whatever its operation.
    """
    has_timeout: bool = True
    """Whether the daemon gives up on a channel that stays silent.

    False where the guest waits for the user's programs, which may be silent for ever.
    """
    stream_limit: str | None = GENERAL
    """Which limit on open channels counts the call. Its value is also the wording in the limit's error.

    The limits are separate so that a preview's visitors cannot lock the owner out, and so that whatever fills
    the general limit can still be inspected and ended. The daemon's own calls have None. They are bounded
    elsewhere, and a sandbox that is at its limits must still be saved and stopped.
    """
    is_interactive: bool = False
    """Whether a pause cuts the call off. Its caller would otherwise type into frozen processes."""
    at_most_once: bool = False
    """Whether a second run would do harm.

    The daemon then sends a call id, and the guest answers a retry with the first outcome. The handler may
    outlive its link, so it must not use its channel. `exec` needs no call id, since it has the command's id.
    """


_internal = partial(Operation, counts_as_use=False, stream_limit=None)

OPERATIONS: dict[str, Operation] = {
    "exec": Operation("Run a command, or join the command that has its id.", has_timeout=False),
    "read_command": Operation("Get a command's state and output, waiting if asked.", has_timeout=False),
    "read_output": Operation("Stream a command's output from given offsets.", has_timeout=False),
    "list_commands": Operation("List one page of the recent commands."),
    "signal": Operation("Signal a command, then read it.", stream_limit=SHORT, at_most_once=True),
    "write_stdin": Operation("Stream data to a command's standard input.", has_timeout=False),
    "read_file": Operation("Stream a file's content."),
    "write_file": Operation("Create or replace a file with the streamed content."),
    "delete_file": Operation("Delete a file or a directory.", at_most_once=True),
    "stat": Operation("Describe one path."),
    "list_files": Operation("List one page of a directory."),
    "mkdir": Operation("Create a directory and its missing parents."),
    "move": Operation("Move or rename a path.", at_most_once=True),
    "read_archive": Operation("Stream a directory as a tar archive."),
    "write_archive": Operation("Unpack a streamed tar archive into a directory."),
    "open_watch": Operation("Start queueing a directory's changes."),
    "read_watch": Operation(
        "Get a watch's changes. Its handler counts the use.", counts_as_use=False, has_timeout=False
    ),
    "close_watch": Operation("End a watch.", stream_limit=SHORT, at_most_once=True),
    "run_code": Operation("Run a cell in a context's kernel, and stream its events.", has_timeout=False),
    "open_context": Operation("Create a context and start its kernel, unless it exists.", has_timeout=False),
    "restart_context": Operation("Replace a context's kernel with a new one.", at_most_once=True),
    "close_context": Operation(
        "Kill a context's kernel and forget it.", stream_limit=SHORT, at_most_once=True
    ),
    "list_contexts": Operation("List the contexts."),
    "list_processes": Operation("List the running commands and terminals by pid.", counts_as_use=False),
    "open_terminal": Operation("Start a terminal, unless its id is running.", at_most_once=True),
    "attach_terminal": Operation(
        "Stream a terminal's output, and take its input.", has_timeout=False, is_interactive=True
    ),
    "write_terminal": Operation("Send input to a terminal.", has_timeout=False, is_interactive=True),
    "close_terminal": Operation("End a terminal and forget it.", stream_limit=SHORT, at_most_once=True),
    "list_terminals": Operation("List the terminals.", counts_as_use=False),
    "restart_service": Operation("Stop a service and start it again.", at_most_once=True),
    "read_service_log": Operation("Stream a service's log from a given offset.", has_timeout=False),
    "list_services": Operation("List the services.", counts_as_use=False),
    "connect": Operation(
        "Tunnel to a port in the sandbox.", has_timeout=False, stream_limit=PREVIEWS, is_interactive=True
    ),
    "connect_ssh": Operation("Tunnel to a new sshd.", has_timeout=False, is_interactive=True),
    "redirect": _internal("Ask the network helper to redirect outgoing connections to the guest."),
    "announce": _internal("Report each new outgoing connection, and each refused lookup.", has_timeout=False),
    "carry": _internal("Tunnel one reported connection to the daemon.", has_timeout=False),
    "use": Operation("Restart the idle timer, and answer as `status` does.", stream_limit=SHORT),
    "stats": Operation("Measure the use of CPU, memory and disk.", counts_as_use=False),
    "status": _internal("Report the guest's id, session, seal and resource use."),
    "warm": _internal("Prepare a warm container for its first command."),
    "configure": _internal("Apply the sandbox's settings, and start its services."),
    "check_idle": _internal("Say how long it will be until the sandbox can be idle."),
    "pause": _internal("Refuse new work, and freeze all processes."),
    "resume": _internal("Let a paused sandbox's processes run, and accept work again."),
    "usage": _internal("Report the CPU and memory of a paused sandbox, and the machine's free memory."),
    "seal": _internal("Refuse new work and end all processes."),
    "unseal": _internal("Accept work again, and restart the services."),
    "read_failures": _internal("Stream the guest's log of its own errors.", has_timeout=False),
    "read_events": _internal("Get the events that the daemon has not stored yet.", has_timeout=False),
    "sync": _internal("Write all files to disk."),
    "capture": _internal("Stream the changes to the filesystem since a given tree."),
    "pulse": _internal("Get the activity fingerprint."),
    "file_listing": _internal("Save the last capture's stat cache under its tree's id."),
    "send_listing": _internal("Stream the last capture's stat cache to the daemon."),
    "restore": _internal("Apply streamed changes to a new container."),
    "put_back": Operation("Apply streamed changes while the sandbox is in use.", stream_limit=None),
}
