"""`doctor` and `build-images`, which prepare a machine or a cluster and need no running daemon."""

import logging
from typing import Annotated, Any

import typer

from ...errors import InvalidRequestError, UnavailableError
from ..options import DatabaseUrl, DataDir, Json, StoreUrl
from ..output.format import print_json
from ..output.stdio import print_line, print_message, sanitize


def doctor(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Check the daemon's requirements, and say how to fix faults.

    Changes nothing. Exits with 1 if there is a fault.
    """
    from ...doctor import Finding, examine
    from .serve import load_config

    try:
        config = load_config(data_dir=data_dir, database_url=database_url, store_url=store_url)
        config.lease_seconds()
    except InvalidRequestError as error:
        remedy = "Correct or unset it. `sandboxd serve --help` describes each setting."
        checks = iter([Finding("settings", "fault", error.detail, remedy)])
    else:
        checks = examine(config)

    findings = []
    for finding in checks:
        findings.append(finding)
        if not as_json:  # print now, because the next check may wait for a server that hangs
            print_line(f"{finding.status:8} {finding.check:9} {sanitize(finding.detail)}")
            if finding.remedy:
                print_line(f"{'':18} {sanitize(finding.remedy)}")
    ok = all(finding.status != "fault" for finding in findings)
    if as_json:
        print_json({"ok": ok, "checks": findings})
    raise typer.Exit(int(not ok))


def build_images(
    registry: Annotated[
        str | None, typer.Option(help="Push the images to this registry, such as registry.example.com/team.")
    ] = None,
    templates: Annotated[
        bool, typer.Option("--templates", help="Also build the images of the built-in templates.")
    ] = False,
) -> None:
    """Build the images that a Kubernetes cluster needs.

    Builds the default image and the guest's image with Docker, and prints their names.
    """
    import asyncio

    from ...runtimes.docker import built_ins
    from ...runtimes.docker.engine import Engine
    from ...runtimes.docker.guest_image import GUEST_IMAGE, ensure_guest_image
    from ...runtimes.docker.images import default_name
    from .serve import load_config

    def build(api: Any) -> None:
        base = load_config().base_image
        ensure_guest_image(api, base)
        wanted = built_ins.RECIPES if templates else ()
        others = [built_ins.ensure(api, template, base, print_message).name for template in wanted]
        for local_name in (default_name(base), GUEST_IMAGE, *others):
            name = f"{registry.rstrip('/')}/{local_name}" if registry else local_name
            if registry:
                api.tag(local_name, name)
                for event in api.push(name, stream=True, decode=True):
                    if "error" in event:
                        raise UnavailableError("image_unavailable", f"Cannot push {name}: {event['error']}")
            print_line(name)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("sandboxd").setLevel("INFO")
    asyncio.run(Engine()(build, slow=True))
