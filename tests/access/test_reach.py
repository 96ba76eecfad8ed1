"""What a token reaches, where a call names more than one thing."""

from sandboxd import NotFoundError, PermissionDeniedError
from tests.support import images
from tests.support.boxes import fails, run
from tests.support.browsing import visitor


def test_lists_and_their_pages_hold_only_its_own(daemon, issue, name):
    for suffix in ("a", "A", "ab", "_x", "-x", "_", "aba"):
        daemon.client.sandbox(name + suffix, image=images.busybox(), wake=False)
    for patterns, expected in (
        (["a", "_*"], ["_", "_x", "a"]),
        (["a*a"], ["aba"]),
        (["*x"], ["-x", "_x"]),
    ):
        holder, listed, cursor = issue(*(name + pattern for pattern in patterns)), [], {}
        for _ in expected:
            page = holder.http.get("/sandboxes", params={"limit": 1, **cursor}).json()
            listed, cursor = [*listed, page["items"][0]["name"]], {"cursor": page["next_cursor"]}
        assert listed == [name + suffix for suffix in expected] and cursor == {"cursor": None}
        every = [info.name for info in daemon.client.sandboxes(prefix=name)]
        assert [each for each in every if holder.http.get(f"/sandboxes/{each}").is_success] == listed


def test_a_fork_does_not_lead_back_to_its_origin(daemon, issue, theirs, name):
    theirs.fork(name, services={})
    client = issue(f"{name}*").client
    box = client.sandbox(name, create=False)
    head = client.snapshot(box.info().snapshot)
    assert daemon.client.snapshot(head.id).info().parent
    assert [(each.id, each.parent, each.source) for each in head.lineage()] == [(head.id, None, None)]
    assert [version.snapshot for version in box.history("/private")] == [head.id]
    assert [each.id for each in client.snapshots()] == [head.id]
    assert [change.change for change in head.diff(path="/private")] == ["added"]

    for attempt in (
        lambda: list(head.diff(theirs.first)),
        lambda: box.rollback(theirs.first),
        lambda: box.restore(theirs.first, "/private"),
        lambda: client.sandbox(f"{name}-made", from_snapshot=theirs.first),
    ):
        with fails(NotFoundError, "snapshot_not_found"):
            attempt()
    with fails(PermissionDeniedError, "sandbox_not_allowed", f"x{name}"):
        box.fork(f"x{name}")
    assert [info.name for info in client.sandboxes()] == [name] and not list(box.sessions())

    own = box.fork(f"{name}-fork")
    assert [each.sandbox for each in client.snapshot(own.info().snapshot).lineage()] == [own.name, name]
    own.rollback(head.id)
    assert run(client.sandbox(f"{name}-made", from_snapshot=head.id), "cat /private") == "theirs\n"


def test_a_reused_name_inherits_no_snapshots(daemon, issue, name):
    earlier = daemon.client.sandbox(name, image=images.busybox(), wake=False)
    left = earlier.snapshot("kept")
    earlier.delete()
    client = issue(name).client
    client.sandbox(name, image=images.busybox(), wake=False)
    assert list(client.snapshots(sandbox=name)) == []
    with fails(NotFoundError, "snapshot_not_found"):
        client.snapshot(left.id).info()
    issue("*").client.snapshot(left.id).delete()


def test_a_preview_takes_a_token_and_never_passes_it_on(daemon, issue, theirs):
    own, stranger, reader, revoked = (
        issue(theirs.name),
        issue("other"),
        issue("*", read_only=True),
        issue("*"),
    )
    daemon.client.revoke_token(revoked.name)
    [seen] = reader.client.sandbox(theirs.name, create=False).ports()
    assert (seen.public, seen.key, seen.link) == (False, None, seen.url)

    with visitor() as browser:

        def visit(token, **headers):
            headers["authorization"] = f"Bearer {token}"
            return browser.get(f"{theirs.preview.url}/cgi-bin/echo", headers=headers)

        key = {"sandboxd-key": theirs.preview.key}
        assert visit("the-app's", **key).text == "up Bearer the-app's"
        assert visit(own.value).text == "up "
        for holder, code in (
            (stranger, "sandbox_not_allowed"),
            (reader, "read_only_token"),
            (revoked, "unauthorized"),
        ):
            answer = visit(holder.value)
            assert answer.headers["sandboxd-error"] == code and theirs.name not in answer.text
            assert visit(holder.value, **key).text == "up "
