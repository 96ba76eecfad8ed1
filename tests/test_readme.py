"""The README's examples, in order and as they are written. Only the model and the repository are ours."""

import json
import os
import pty
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import httpx2

from tests.agent.conftest import database_url, model, user_env  # noqa: F401
from tests.support import launcher
from tests.support.model import bash

ROOT = Path(__file__).parent.parent
PACKAGE = {"name": "shop", "version": "1.0.0", "scripts": {"start": "node server.js"}}
SHOP = {
    "package.json": json.dumps(PACKAGE),
    "package-lock.json": json.dumps(PACKAGE | {"lockfileVersion": 3, "packages": {"": PACKAGE}}),
    "server.js": "require('http').createServer((_, answer) => answer.end('open')).listen(3000)",
    ".npmrc": "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n",
}


def examples():
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "README.md").read_text()):
        if language == "python":
            yield [sys.executable, "-c", block]
        elif language == "sh":  # tests/typescript runs the other
            yield from (shlex.split(line, comments=True) for line in block.splitlines())


def on_terminal(command, env, typed):
    ours, theirs = pty.openpty()
    with launcher.Program(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "r+b", buffering=0) as terminal, suppress(OSError):  # EIO once it is closed
            while part := terminal.read(1 << 16):
                if b"$ " in (shown := shown + part):
                    terminal.write(typed)
                    typed = b""
    assert process.returncode == 0, shown
    return shown.decode()


def test_the_examples_work(daemon, sites, model, user_env, request):  # noqa: F811
    shop = sites.repository("shop.git", SHOP)
    model.script(bash("cat note > reply.txt"), "Answered.")
    for name in ("nico", "experiment", "shop"):
        request.addfinalizer(lambda name=name: daemon.http.delete(f"sandboxes/{name}"))
    said = {}
    for program, *words in examples():
        if program == "make":  # tests/test_setup.py runs these
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
            continue
        words = [word.replace("https://git.example.com/shop.git", shop) for word in words]
        command, env = [str(Path(sys.executable).parent / program), *words], user_env(daemon)
        if words[0] == "shell":
            said["shell"] = on_terminal(command, env, b"echo in-$PWD; exit\n")
        else:
            done = launcher.run(command, "/exit\n" if words[0] == "chat" else "", env=env)
            assert done.returncode == 0, (words, done.stderr)
            said[words[words[0] == "snapshot"]] = done.stdout

    assert said["exec"] == "hi\n" and said["-c"] == "hi\n\n" and "Answered." in said["run"]
    assert "+hi" in said["diff"] and said["history"] and "in-/workspace" in said["shell"]
    assert daemon.client.sandbox("experiment").read_file("reply.txt") == b"hi\n"
    link = httpx2.URL(said["expose"].strip())
    headers = {"host": link.netloc.decode()}
    assert (
        httpx2.get(daemon.url, params=link.params, headers=headers, trust_env=False, timeout=90).text
        == "open"
    )


def test_every_link_of_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        text = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
        for target, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', text):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], (
                    page.name,
                    anchor,
                )
