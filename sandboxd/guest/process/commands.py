"""The handlers that run, list, read and signal commands, and write to their standard input."""

import asyncio
import shlex
import signal
import time
from binascii import a2b_base64
from contextlib import suppress

from ..protocol.output import PID
from ..protocol.wire import Channel, Json, Refusal
from ..state.activity import Activity
from ..state.defaults import Defaults
from ..state.events import Events
from ..state.quota import DiskQuota
from ..system import cgroup
from ..system.concurrency import TaskSet
from ..system.pipes import drain
from .command import Command
from .endings import EndingNotice
from .journal import Journal
from .launch import Launcher, Plan
from .processes import launch_of

RECENT_COMMANDS = 64
RECENT_BYTES = 4 << 20
FETCH_SECONDS = 60
MAX_SHOWN_COMMAND = 500
QUICK_SECONDS = 0.02  # a command that ends within this time is accepted and answered in one write


class Commands:
    def __init__(
        self, defaults: Defaults, activity: Activity, launcher: Launcher, disk: DiskQuota, events: Events
    ) -> None:
        self._events = events
        self._defaults, self._activity, self._launcher, self._disk = defaults, activity, launcher, disk
        self.ending_notice = EndingNotice()
        self._journal = Journal()
        self._running: dict[str, Command] = {}
        self._recent: dict[str, Command] = {}
        self._next_trim: asyncio.TimerHandle | None = None
        self._tasks = TaskSet()

    async def exec(self, channel: Channel, request: Json) -> Json:
        """Start the command, or join the one that already has its id, and send its output.

        The first message means that the command was accepted, and has its pid. With `join_only`, the daemon
        knows that the command started, so an unknown id means that it was lost and must not run again.
        """
        if self._disk.is_over:  # measure again, since freed space lifts the limit on file size
            await self._disk.check()
            await self._activity.wait_until_running()
        command = self._find(request["id"])
        if not command and request["join_only"]:
            raise _interrupted(request["id"])
        command = command or self._start(request)
        if command.summary["digest"] != request["digest"]:
            detail = f"The id {request['id']!r} belongs to another command. Use a new one."
            raise Refusal("id_conflict", detail)
        if not request["follow"] and not request["background"]:
            with suppress(TimeoutError):
                async with asyncio.timeout(QUICK_SECONDS):
                    await command.ended.wait()
        await channel.send(PID.pack(command.summary.get("pid") or 0))  # accepted
        if request["background"]:
            await command.log.send(channel, request["since"])
            return command.summary
        if request["follow"]:
            await command.follow(channel, request["since"])
        else:
            await command.ended.wait()
        if failure := command.summary.get("failure"):
            raise Refusal("guest_failed", failure)
        if command.summary["state"] == "interrupted":
            raise _interrupted(request["id"])
        if not request["follow"]:
            await command.log.send(channel, request["since"])
        return command.summary

    async def read(self, channel: Channel, request: Json) -> Json:
        """Send a command's stored output and return its summary, after waiting up to `wait` for its end."""
        command = self._get(request["id"])
        if request.get("wait", 0) != 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(command.ended.wait(), request["wait"])
        summary = dict(command.summary)  # first, so that "finished" never comes with part of the output
        await command.log.send(channel, [0, 0])
        return summary

    async def read_output(self, channel: Channel, request: Json) -> Json:
        """Stream output from the offsets `since`.

        A caller that `rejoin`s its own command slows the command as `exec` does. Other readers skip what they
        miss.
        """
        command = self._get(request["id"])
        await channel.send(b"")
        ended = command.ended.is_set()
        if request["follow"] and request.get("rejoin"):
            await command.follow(channel, request["since"])
        else:
            await command.log.send(channel, request["since"], follow=request["follow"])
        return {"ended": ended or request["follow"]}

    async def list_page(self, channel: Channel, request: Json) -> Json:
        """List commands newest first, starting after the id `after`."""
        ids = list(dict.fromkeys([*self._journal.ids(), *self._recent, *self._running]))
        if request["after"]:
            ids = ids[: ids.index(request["after"])] if request["after"] in ids else []
        found: list[Json] = []
        for command_id in reversed(ids):
            if request["state"] == "running" and command_id not in self._running:
                continue
            await asyncio.sleep(0)  # yield to other calls, since the journal can be long
            if not (command := self._find(command_id)):
                continue
            if all(request[key] in (None, command.summary.get(key)) for key in ("state", "background")):
                if len(found) == request["limit"]:
                    return {"items": found, "last": found[-1]["id"]}
                found.append(command.summary | {"id": command_id, "notices": []})
        return {"items": found, "last": None}

    def processes(self) -> list[Json]:
        """Describe the running commands for `list_processes`."""
        return [
            {"kind": "command", "id": key, "pid": pid, "offsets": [out.total for out in command.outputs]}
            | command.launch
            for key, command in self._running.items()
            if (pid := command.summary.get("pid")) and not command.ended.is_set()
        ]

    def notify(self, text: str) -> None:
        """Add a notice to every running command, since any of them may be the cause."""
        for command in self._running.values():
            if not command.ended.is_set():
                command.notice(text)

    async def signal(self, channel: Channel, request: Json) -> Json:
        self._get(request["id"]).signal(signal.Signals[request["signal"]], request.get("group_only", False))
        return {}

    async def write_stdin(self, channel: Channel, request: Json) -> Json:
        """Write the channel's messages to stdin. Given an `offset`, skip bytes that already arrived."""
        stdin = self._get(request["id"]).stdin
        if not stdin or stdin.closed:
            detail = "The command's stdin is closed: it has ended, or lacks `keep_stdin_open`."
            raise Refusal("stdin_closed", detail)
        if (offset := request["offset"]) is not None and offset > stdin.received:
            detail = f"The command has had {stdin.received} bytes, so `offset` leaves a gap."
            raise Refusal("stdin_gap", detail)
        await channel.send(b"")
        while not stdin.closed and (data := await channel.receive()) is not None:
            duplicate = 0 if offset is None else stdin.received - offset
            offset = None if offset is None else offset + len(data)
            await stdin.write(data[duplicate:])
        if request["close"]:
            stdin.end()
        return {"received": stdin.received}

    def interrupt_all(self) -> None:
        for command in self._running.values():
            command.interrupt()

    async def wait_finished(self) -> None:
        """Wait for the commands' last journal entries. Call this once their processes are gone."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    def _find(self, command_id: str) -> Command | None:
        if command := self._running.get(command_id) or self._recent.get(command_id):
            return command
        entry = self._journal.find(command_id)
        return Command.from_journal(entry) if entry else None

    def _get(self, command_id: str) -> Command:
        if command := self._find(command_id):
            return command
        raise Refusal("command_not_found", f"No command with the id {command_id!r} ran here in the last day.")

    def _start(self, request: Json) -> Command:
        """Record the command in the journal, start its process, and supervise it in the background."""
        notices: list[str] = []
        plan = self._launcher.plan(request, notices)
        notices[:0] = self.ending_notice.take(request["shell"])
        summary = {
            "state": "running",
            "session": self._defaults.session,
            "digest": request["digest"],
            "command": (request["command"] or shlex.join(request["argv"] or []))[:MAX_SHOWN_COMMAND],
            "cwd": plan.cwd.encode(errors="replace").decode()[:MAX_SHOWN_COMMAND],
            "background": request["background"],
            "started_at": time.time(),
            "notices": notices,
            **request.get("origin", {}),
        }
        self._journal.write(request["id"], summary)
        memory_share = cgroup.memory_share(64)  # output is kept in the sandbox's memory
        command = Command(summary, min(request["max_output"], memory_share))
        try:
            child = self._launcher.start(plan, request)
            command.attach(child, a2b_base64(request["stdin"]), request["keep_stdin_open"])
        except Exception as error:
            self._cache_result(request["id"], command)
            command.fail(error)
            raise
        command.launch = launch_of(request)
        self._running[request["id"]] = command
        self._activity.running_commands += 1
        self._tasks.start(self._finish(request["id"], command, plan, request["timeout"]))
        return command

    async def _finish(self, command_id: str, command: Command, plan: Plan, timeout: float | None) -> None:
        """Wait for the command to end, save its shell's state and its result, and start a spare shell."""
        try:
            for fd in await command.supervise(timeout, self._activity.clock):
                self._tasks.start(drain(fd))
            plan.shell.finish()
            if not command.ended.is_set() and (notice := await self._disk.check()):
                command.notice(notice)
            if not command.ended.is_set():
                command.summary["state"] = "finished"
        except Exception as error:
            command.fail(error)
            raise
        finally:
            command.interrupt()
            self._activity.running_commands -= 1
            self._activity.note_work()
            if command.summary["background"]:
                outcome = {key: command.summary.get(key) for key in ("state", "exit_code", "duration")}
                timed_out = bool(command.summary.get("timed_out"))
                self._events.add("command.finished", id=command_id, timed_out=timed_out, **outcome)
            await asyncio.sleep(0)  # let the reply go out before the journal is written
            self._journal.write(command_id, command.to_journal())
            self._cache_result(command_id, self._running.pop(command_id))
        self._launcher.prepare_spare(plan)

    def _cache_result(self, command_id: str, command: Command) -> None:
        """Keep the latest results whole in memory, so a retry gets more than the journal's excerpt."""
        self._recent[command_id], command.launch = command, {}
        command.cached_at = time.monotonic()
        self._trim_cache()

    def _trim_cache(self) -> None:
        """Drop the older results. A background command's output gets more room for a while, to be fetched."""
        size, is_over = 0, False
        for count, (key, older) in enumerate(reversed(list(self._recent.items()))):
            size += sum(output.total - output.omitted for output in older.outputs)
            if count > 0 and (size > RECENT_BYTES or count >= RECENT_COMMANDS):
                is_new = older.summary["background"] and time.monotonic() - older.cached_at < FETCH_SECONDS
                if is_new and count < RECENT_COMMANDS and size <= cgroup.memory_share(16):
                    is_over = True
                else:
                    del self._recent[key]
        if self._next_trim:
            self._next_trim.cancel()
        self._next_trim = (
            asyncio.get_running_loop().call_later(FETCH_SECONDS, self._trim_cache) if is_over else None
        )


def _interrupted(command_id: str) -> Refusal:
    detail = f"Command {command_id!r} was cut off by the end of its session, and will not run again."
    return Refusal("interrupted", detail)
