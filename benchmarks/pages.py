"""The console over a large folder, a large diff and many sandboxes: from a link to its rows on the screen."""

from functools import partial

from tests.support.browser import chromium
from tests.support.daemon import Daemon

from .bench import Bench, settled
from .report import table, timed, verdict

ENTRIES, ROUNDS = 50_000, 8


def run(bench: Bench) -> bool:
    box = bench.daemon.client.sandbox("pages", snapshot_interval=None)
    snapshots = []
    for word in ("old", "new"):
        fill = f"mkdir -p many; cd many; for n in $(seq {ENTRIES}); do echo {word} $n > $n; done"
        box.exec(fill).check()
        snapshots.append(box.snapshot().id)
    met = open_pages(
        settled(bench.daemon),
        {
            f"a folder of {ENTRIES:,}": (
                f"snapshots/{snapshots[1]}/files?path=/workspace/many",
                "tbody tr",
                200,
            ),
            "the same in the running sandbox": (
                "sandboxes/pages/files?path=/workspace/many",
                "tbody tr",
                200,
            ),
            f"a diff of {ENTRIES:,} added": (f"snapshots/{snapshots[0]}", ".list .badge", 1),
            f"a diff of {ENTRIES:,} modified": (f"snapshots/{snapshots[1]}", ".list .badge", 1),
            "the same, within that folder": (
                f"snapshots/{snapshots[1]}/changes?path=many",
                ".nested > *",
                100,
            ),
            "the timeline of both": ("sandboxes/pages", ".paths li", 2),
            "that folder's history": ("sandboxes/pages/history?path=many", ".changes > details", 2),
        },
    )
    box.delete()
    return met


def open_pages(daemon: Daemon, pages: dict[str, tuple[str, str, int]]) -> bool:
    with chromium() as browser:
        browser.request.post(
            f"{daemon.url}/sign-in", form={"token": daemon.token}, headers={"origin": daemon.url}
        )
        page = browser.new_page()

        def load(address: str, rows: str, count: int) -> None:
            page.goto(f"{daemon.url}/#/{address}")
            page.wait_for_function(f"() => document.querySelectorAll('{rows}').length == {count}")

        def once(*what: str | int) -> float:
            page.goto("about:blank")
            return timed(partial(load, *what))

        times = {label: [once(*what) for _ in range(ROUNDS)] for label, what in pages.items()}
    return verdict("each opens in under a second", max(table("a page of the console", times).values()) < 1000)
