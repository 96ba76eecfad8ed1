"""Real programs go on after a pause that spans a kill of the daemon."""

import pytest

from tests.support import images
from tests.support.boxes import end_reasons, run, wait_until_paused
from tests.support.daemon import wait_for

SERVER = """
const changed = new Set()
require("fs").watch("src", (_, name) => changed.add(name))
require("http").createServer((_, response) => response.end([...changed].sort().join())).listen(3000)
"""
SERVICES = {
    "db": {"command": "exec /usr/lib/postgresql/*/bin/postgres -D data -k /tmp", "ready": {"port": 5432}},
}


@pytest.mark.slow
def test_a_repl_a_watcher_a_transaction_and_an_editor_go_on(new_daemon):
    daemon = new_daemon(image=images.toolbox()).start()
    set_up = "mkdir src; /usr/lib/postgresql/*/bin/initdb --no-sync --auth=trust -D data"
    box = daemon.client.sandbox("box", on_create=set_up, services=SERVICES, network={"mode": "none"})
    wait_for(lambda: box.exec("pg_isready -h localhost").exit_code == 0)

    def converse(command, text, answer):
        box.write_stdin(command.id, f"{text}\n")
        wait_for(lambda: answer in box.command(command.id).stdout)

    def screen():
        return run(box, "tmux capture-pane -p")

    repl = box.spawn("python3 -qui", keep_stdin_open=True)
    converse(repl, "import os, zlib; data = os.urandom(100 << 20); crc = zlib.crc32(data); 'set'", "set")
    psql = box.spawn("psql -h localhost -At postgres", keep_stdin_open=True)
    converse(psql, "begin; create table notes as select 42 as answer; select 'open';", "open")
    box.spawn(["node", "-e", SERVER])
    wait_for(lambda: box.exec("touch src/before; curl -s localhost:3000").stdout == "before")
    run(box, "tmux new -d 'bash --norc'; tmux send 'nano draft' Enter")
    wait_for(lambda: "GNU nano" in screen())
    run(box, "tmux send 'typed before, '")
    wait_for(lambda: "typed before" in screen())

    box.update(idle_timeout=0.5, max_unattended=0, pause_for=3600)
    wait_until_paused(box)
    daemon.kill()
    daemon.start()
    assert box.update(idle_timeout=None, pause_for=3600).paused

    converse(repl, "len(data) >> 20, zlib.crc32(data) == crc", "(100, True)")
    assert "does not exist" in box.exec("psql -h localhost postgres -c 'table notes'").stderr
    converse(psql, "commit;", "COMMIT")
    assert run(box, "psql -h localhost -At postgres -c 'table notes'") == "42\n"
    wait_for(lambda: run(box, "touch src/after; curl -s localhost:3000") == "after,before")
    run(box, "tmux send 'and after' C-s")
    wait_for(lambda: box.exec("cat draft").stdout == "typed before, and after\n")
    assert "Stopped" not in screen() and end_reasons(box) == [None]
