"""Random use. Each caller has names of its own, so that its models know the order of their calls."""

import random
import time
from collections import Counter, defaultdict, deque
from contextlib import closing, suppress
from pathlib import Path

from sandboxd import (
    CommandInterruptedError,
    ConflictError,
    ConnectionFailedError,
    NotFoundError,
    SandboxdError,
    UnavailableError,
)
from sandboxd.guest.protocol.layout import command_line

from .model import Model, Violation, digests_of

FOLDER = "/soak"
FILES = [f"f{number}" for number in range(6)]
SIZES = (0, 100, 5000, 300_000)
KEPT_SNAPSHOTS = 3
SETTINGS = {"idle_timeout": 15, "pause_for": 10, "snapshot_interval": 4}
EXCUSED = (ConnectionFailedError, UnavailableError, CommandInterruptedError)
KILLED = 128 + 9
MAPPED = Path(__file__).with_name("mapped.py").read_text()
WEIGHTS = {
    "write": 20,
    "append": 20,
    "write_mapped": 3,
    "delete_file": 8,
    "check": 20,
    "stop": 5,
    "evict": 5,
    "pause": 8,
    "snapshot": 6,
    "rollback": 5,
    "restore": 4,
    "fork": 4,
    "template": 3,
    "upgrade": 4,
    "delete": 4,
    "idle": 2,
}


def _is_excused(error):
    """A sandbox with no snapshot yet cannot start while its image is removed."""
    return isinstance(error, EXCUSED) or getattr(error, "code", None) == "image_not_found"


class Caller:
    def __init__(self, client, names, images, seed):
        self.models = [Model(name) for name in names]
        self.acknowledged, self.failed = Counter(), Counter()
        self._client, self._images, self._random = client, images, random.Random(seed)
        self._calls = defaultdict(lambda: deque(maxlen=8))

    def run(self, over):
        while not over.is_set():
            model = self._random.choice(self.models)
            for _ in range(self._random.randint(1, 8)):
                if not self.attempt(self._next_step(model), model):
                    over.wait(0.2)
                    break

    def attempt(self, step, model):
        """Whether it was acknowledged. Only what a fault explains may fail."""
        calls = self._calls[model.name]
        calls.append(f"{time.strftime('%H:%M:%S')} {step}")
        try:
            done = getattr(self, step)(model) is not False
        except (SandboxdError, Violation) as error:
            if _is_excused(error):
                calls[-1] += f" ({error.code})"
                self.failed[step] += 1
                return False
            raise Violation(
                f"{step} of {model.name}: {error}\n  Its last calls: {', '.join(calls)}"
            ) from None
        self.acknowledged[step] += done
        return True

    def _next_step(self, model):
        if not model.is_certain:
            return "check"
        if model.state is None:
            return self._random.choices(["create", "check"], [4, 1])[0]
        return self._random.choices(list(WEIGHTS), WEIGHTS.values())[0]

    # The steps. One that finds nothing to do returns False.

    def create(self, model):
        with model.becoming({}):
            self._client.sandbox(model.name, image=self._random.choice(self._images), **SETTINGS)

    def check(self, model):
        try:
            listed = self._run(model, f'for f in {FOLDER}/*; do [ ! -e "$f" ] || sha256sum "$f"; done')
        except NotFoundError:
            return model.observe(None)
        lines = map(str.split, listed.splitlines())
        return model.observe({path.removeprefix(f"{FOLDER}/"): digest for digest, path in lines})

    def write(self, model):
        file, content = self._random.choice(FILES), self._random.randbytes(self._random.choice(SIZES))
        with model.becoming(model.state | {file: content}):
            self._box(model).write_file(f"{FOLDER}/{file}", content)

    def append(self, model):
        file, text = self._random.choice(FILES), self._random.randbytes(8).hex()
        before = model.state.get(file, b"")
        with model.becoming(model.state | {file: before + text.encode()}, model.state | {file: before}):
            self._run(model, f"mkdir -p {FOLDER} && printf {text} >> {FOLDER}/{file}")

    def write_mapped(self, model):
        """Before and after a snapshot. The file is outside the model, so this step checks it itself."""
        box, (first, second) = self._box(model), (self._random.randbytes(8).hex() for _ in range(2))
        self._run(model, "rm -f /mapped-*")
        program = [*command_line("")[:-1], MAPPED, path := f"/mapped-{first}", first, second]
        with closing(box.stream(program, keep_stdin_open=True, timeout=60)) as events:
            command_id, _ = next(events).id, next(events)  # it has started, and has written
            box.snapshot()
        with suppress(ConflictError):  # it has ended, and its result says why
            box.write_stdin(command_id, "go", close=True)
        if (ended := box.wait(command_id)).exit_code in (KILLED, None):
            raise CommandInterruptedError("killed", "Its container was killed.")
        if ended.exit_code:
            raise Violation(f"the program that writes through mmap failed: {ended.stderr}")
        box.stop(evict=True)
        if (found := box.read_file(path).decode()) != second:
            raise Violation(f"{path} holds {found!r}, though {second!r} was written through mmap")

    def delete_file(self, model):
        if not model.state:
            return False
        file = self._random.choice(sorted(model.state))
        with model.becoming({other: content for other, content in model.state.items() if other != file}):
            try:
                return self._box(model).delete_file(f"{FOLDER}/{file}")
            except NotFoundError as error:
                if error.code == "sandbox_not_found":
                    raise
                # The daemon asks again if the container dies before it answers, and then finds no file.
                raise CommandInterruptedError(error.code, error.detail) from error

    def stop(self, model):
        self._box(model).stop()

    def pause(self, model):
        """The next step resumes it. Half of the time that is here, to check that a process has survived."""
        box = self._box(model)
        started = box.exec("sleep 600 >/dev/null 2>&1 & echo $!")
        if not box.pause().paused or started.exit_code:
            return False
        if self._random.random() < 0.5:
            found = box.exec(f"kill {started.stdout}")
            if found.session == started.session and found.exit_code not in (0, KILLED):
                raise Violation(f"a process did not survive a pause: {found.stderr}")
        return True

    def evict(self, model):
        self._box(model).stop(evict=True)

    def snapshot(self, model):
        taken = self._box(model).snapshot(keep_for=7 * 86400)  # past retention, however long we run
        model.snapshots[taken.id] = model.state
        if len(model.snapshots) > KEPT_SNAPSHOTS:  # which gives the collections something to do
            del model.snapshots[oldest := next(iter(model.snapshots))]
            self._client.snapshot(oldest).delete()

    def rollback(self, model):
        if not model.snapshots:
            return False
        snapshot = self._random.choice(list(model.snapshots))
        with model.becoming(model.snapshots[snapshot]):
            self._box(model).rollback(snapshot)
        return True

    def fork(self, model):
        if not (free := [other for other in self.models if other.possible == [None]]):
            return False
        target = self._random.choice(free)
        self._calls[target.name].append(f"{time.strftime('%H:%M:%S')} forked from {model.name}")
        with target.becoming(model.state):
            self._box(model).fork(target.name)
        return True

    def restore(self, model):
        """Put one file back as a snapshot has it, or delete it if the snapshot lacks it."""
        if not model.snapshots:
            return False
        snapshot, file = self._random.choice(list(model.snapshots)), self._random.choice(FILES)
        saved = {file: content} if (content := model.snapshots[snapshot].get(file)) is not None else {}
        if not saved and file not in model.state:
            return False
        with model.becoming({key: value for key, value in model.state.items() if key != file} | saved):
            self._box(model).restore(snapshot, f"{FOLDER}/{file}", exact=True)
        return True

    def template(self, model):
        """Replace this caller's template with a sandbox's files, and create a sandbox from it."""
        template = self.models[0].name
        self._client.put_template(template, sandbox=model.name)
        if not (free := [other for other in self.models if other.possible == [None]]):
            return False
        target = self._random.choice(free)
        self._calls[target.name].append(f"{time.strftime('%H:%M:%S')} made from a template of {model.name}")
        with target.becoming(model.state):
            self._client.sandbox(target.name, template=template, **SETTINGS)
        return True

    def upgrade(self, model):
        """Move to the latest build of the changing image. The files must stay as they are."""
        box = self._box(model)
        before = box.info().image_id
        box.upgrade(self._images[-1], force=True)
        return box.info().image_id != before

    def delete(self, model):
        with model.becoming(None):
            self._box(model).delete()

    def idle(self, model):
        box, deadline = self._box(model), time.monotonic() + 5
        was_running = box.update(idle_timeout=0.5).state == "running"
        while (state := box.info().state) != "stopped" and time.monotonic() < deadline:
            time.sleep(0.1)
        box.update(**SETTINGS)
        return was_running and state == "stopped"

    def check_snapshots(self, model):
        for snapshot_id, state in model.snapshots.items():
            snapshot = self._client.snapshot(snapshot_id)
            has_folder = FOLDER[1:] in [entry.name for entry in snapshot.tree("/")]
            files = [entry.name for entry in snapshot.tree(FOLDER)] if has_folder else []
            found = {file: snapshot.read_file(f"{FOLDER}/{file}") for file in files if file[0] != "."}
            if found != state:
                raise Violation(f"snapshot {snapshot_id} holds {digests_of(found)}, not {digests_of(state)}")

    def _box(self, model):
        return self._client.sandbox(model.name, create=False)

    def _run(self, model, command, **options):
        result = self._box(model).exec(command, **options)
        if result.exit_code == KILLED:
            raise CommandInterruptedError("killed", "Its container was killed.")
        return result.check().stdout
