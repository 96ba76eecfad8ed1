"""Reading commands without waking."""

from datetime import UTC, datetime, timedelta

from sandboxd import NotFoundError
from tests.support.boxes import fails, run
from tests.support.daemon import wait_for


def test_a_stopped_sandbox_has_the_same_commands(daemon, small):
    for n in range(3):
        small.exec(f"echo {n}; echo e >&2", id=f"c{n}")
    small.spawn("sleep 999", id="cut")
    run(
        small,
        "printf 'junk\\nodd\\t{\"state\": 1}\\n' > /.sandboxd/commands/0; mkdir /.sandboxd/commands/1",
        id="x",
    )
    later = small.info().last_used_at + timedelta(seconds=1)  # more than a reply from the guest takes
    wait_for(lambda: datetime.now(UTC) > later)
    live, one = list(small.commands(wake=False)), small.command("c1", wake=False)
    assert small.stop().last_used_at < later

    assert [each.id for each in small.commands(wake=False)] == [each.id for each in live]
    assert small.command("c1", wake=False) == one and one.stdout == "1\n"
    assert [each.id for each in small.commands(wake=False, state="interrupted")] == ["cut"]
    page = daemon.http.get(f"sandboxes/{small.name}/commands?wake=false&limit=2&cursor=cut").json()
    assert ([each["id"] for each in page["items"]], page["next_cursor"]) == (["c2", "c1"], "c1")
    with fails(NotFoundError, "command_not_found"):
        small.command("never", wake=False)
    assert small.info().state == "stopped"
