"""`doctor`."""

import typer

from ..errors import InvalidRequestError
from .options import Json
from .rendering import show_json
from .store import DatabaseUrl, DataDir, StoreUrl
from .streams import harmless, show


def doctor(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Check what the daemon needs, and say how to mend it. Changes nothing, and exits with 1 on a fault."""
    from ..doctor import Finding, examine
    from .serving import configure

    try:
        config = configure({"data_dir": data_dir, "database_url": database_url, "store_url": store_url})
        config.lease_seconds()
    except InvalidRequestError as error:
        remedy = "Correct or unset it. `sandboxd serve --help` describes each setting."
        findings = iter([Finding("settings", "fault", error.detail, remedy)])
    else:
        findings = examine(config)

    found = []
    for finding in findings:
        found.append(finding)
        if not as_json:  # at once, since the next check may wait for a silent server
            show(f"{finding.status:8} {finding.check:9} {harmless(finding.detail)}")
            if finding.remedy:
                show(f"{'':18} {harmless(finding.remedy)}")
    ok = all(finding.status != "fault" for finding in found)
    if as_json:
        show_json({"ok": ok, "checks": found})
    raise typer.Exit(int(not ok))
