"""Follows a page of the manual as a reader would: every code block, in order and as it is written.

- A block after a sentence such as "Save this as `app.py`:" is written to that file.
- An `sh` block runs in bash, and must succeed. The next block gets its variables and its directory.
- `python` blocks that follow each other run as one program.
- A `text` block is all that the block before it must print. `...` stands for any text within a line, or
  for any number of lines if it has a line to itself. The amount of space between words does not matter.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)(?:\bas\s`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```$")


@dataclass
class Step:
    language: str
    code: str
    file: str
    expected: str | None = None


def parse(text):
    steps = []
    for file, language, code in BLOCK.findall(text):
        last = steps[-1] if steps else None
        if language == "text" and not file:
            last.expected = (last.expected or "") + code
        elif last and language == last.language == "python" and not (file or last.file):
            last.code += code
        else:
            steps.append(Step(language, code, file))
    return steps


def matches(expected, printed):
    def lines(text):
        return [" ".join(line.split()) + "\n" for line in text.splitlines() if line.strip()]

    def pattern(line):
        return r"(?:.*\n)*" if line == "...\n" else ".*".join(map(re.escape, line.split("...")))

    return bool(re.fullmatch("".join(map(pattern, lines(expected))), "".join(lines(printed))))


class Reader:
    """`replace` maps text of the page to what the test needs in its place.

    `skip` has the first words of the lines of shell, or of whole blocks in other languages, that cannot run
    in a test. An entry of either that the page no longer has is an error.
    """

    def __init__(self, page, folder, env, replace=None, skip=()):
        text = (ROOT / page).read_text()
        for old, new in (replace or {}).items():
            assert old in text, f"{page} no longer has {old!r}"
            text = text.replace(old, str(new))
        for start in skip:
            assert f"\n{start}" in text, f"{page} no longer has {start!r}"
        self.skip = tuple(skip)
        self.steps = parse(text)
        self.folder = self._cwd = folder
        self.env = env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "no_proxy": "*"}
        self._groups = []

    def follow(self, until=None):
        """Run the remaining blocks, or those before the first that contains `until`. Returns their output."""
        printed = ""
        while self.steps and not (until and until in self.steps[0].code):
            printed += self._take(self.steps.pop(0))
        assert self.steps or not until, f"no block has {until!r}"
        return printed

    def close(self):
        """End what the blocks left running in the background."""
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def _take(self, step):
        if step.file:
            (path := self._cwd / step.file).parent.mkdir(exist_ok=True)
            path.write_text(step.code)
            return ""
        if step.language == "sh":
            lines = [line for line in step.code.splitlines() if not line.startswith(self.skip)]
            printed = self._bash("\n".join(lines))
        elif step.code.startswith(self.skip):
            return ""
        else:
            assert step.language == "python", f"cannot run this block:\n{step.code}"
            printed = self._bash('python -c "$1"', step.code)
        assert step.expected is None or matches(step.expected, printed), (
            f"{step.code}\nshould print:\n{step.expected}\nbut printed:\n{printed}"
        )
        return printed

    def _bash(self, script, *arguments):
        # Output goes to a file, since a program in the background would hold a pipe open.
        with TemporaryFile("w+") as output, NamedTemporaryFile("r") as variables:
            process = subprocess.Popen(
                [
                    "bash",
                    "-aeo",
                    "pipefail",
                    "-c",
                    f"{script}\nenv -0 > {variables.name}",
                    "bash",
                    *arguments,
                ],
                cwd=self._cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._groups.append(process.pid)
            code = process.wait()
            if not re.search(r"(?m)&$", script):
                self._groups.pop()  # nothing of it is left, so its id may be reused
            output.seek(0)
            printed = output.read()
            print(f"$ {script}", *arguments, printed, sep="\n")
            assert code == 0, f"{script}\nexited with {code}:\n{printed}"
            self.env = dict(entry.split("=", 1) for entry in variables.read().split("\0") if entry)
        self._cwd = Path(self.env["PWD"])
        return printed
