import os
import shutil

import pytest

from sandboxd.cli.output import progress
from sandboxd.models import Progress


@pytest.mark.slow
def test_the_store_with_a_daemon_without_one_and_without_a_database(cli, new_daemon, tmp_path):
    daemon = new_daemon().start()
    cli.env = daemon.env
    big, gone = (daemon.client.sandbox(name, snapshot_interval=None) for name in ("big", "gone"))
    gone.write_file("/data", os.urandom(1 << 20))
    gone.stop(evict=True)
    big.write_file("/data", data := os.urandom(10 << 20))
    head = big.stop(evict=True).snapshot

    measured = cli("store", "usage")
    assert [line.split()[0] for line in measured.stdout.splitlines()[1:3]] == [b"big", b"gone"]
    assert b"directly" not in measured.stderr
    assert b"Another sandboxd" in cli("store", "gc", "--data-dir", daemon.data_dir, code=1).stderr
    assert b"directly" not in cli("store", "gc", env={"SANDBOXD_TOKEN": "wrong"}, code=1).stderr
    gone.delete()
    assert cli.text("store", "gc", "--dry-run").endswith("and free 1.0 MiB.\n")

    # Damage at the end of the file, so that an export is well under way when it fails.
    def files():
        return (path for path in daemon.store.rglob("*") if path.is_file())

    [pack] = [path for path in files() if data[-100:-50] in path.read_bytes()]
    whole = pack.read_bytes()
    pack.write_bytes(whole.replace(data[-100:-50], bytes(50)))
    (out := tmp_path / "out").mkdir()
    output = cli("snapshot", "export", "big", "-o", out / "big.tar", code=1).stderr.decode()
    assert pack.name in output and "store verify" in output and list(out.iterdir()) == []
    assert b"--label: must not be empty" in cli("snapshot", "create", "big", "--label", "", code=1).stderr
    found = cli.text("store", "verify", code=1)
    assert f"Damaged: {pack.relative_to(daemon.store)}" in found and f"  {head} of big\n" in found
    pack.write_bytes(whole)

    assert daemon.installation  # noted for the clean-up, before the database goes
    daemon.stop()
    verified = cli.on_terminal("store", "verify")
    assert all(text in verified for text in ("No daemon answers", "Reading packs", "found no damage"))
    (daemon.data_dir / "token").unlink()
    collected = cli("store", "gc")
    assert b"no token" in collected.stderr and collected.stdout.endswith(b"and freed 1.0 MiB.\n")

    daemon.settings["store_url"] = store = daemon.store.rename(tmp_path / "store")
    shutil.rmtree(daemon.data_dir)
    assert b"store recover" in cli("store", "usage", "--store-url", store, code=1).stderr
    recovered = cli.text("store", "recover", "--store-url", store)
    assert recovered.startswith("Recovered 1 sandbox and 1 snapshot.\n\nSandboxes:\n  big\n")
    assert "Supply again:\n  The token" in recovered and "now shut out" in recovered
    daemon.start()
    assert daemon.client.sandbox("big", create=False).read_file("/data") == data
    assert cli.json("store", "verify")["ok"]


def test_progress_in_a_log_is_a_line_now_and_then(monkeypatch, capfd):
    now = 0
    with monkeypatch.context() as patch:
        patch.setattr(progress.time, "monotonic", lambda: now)
        with progress.show_progress() as report:
            for now in range(12):
                report(Progress(step="Reading packs", done=now, total=12))
    assert capfd.readouterr().err == "sandboxd: Reading packs: 5 of 12\nsandboxd: Reading packs: 10 of 12\n"
