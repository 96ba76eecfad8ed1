"""Which templates the engine has as image layers. `background/layers.py` builds and removes those.

A layer is only a cache. A container that begins on it is still restored to its head, from whatever files the
layer turned out to have, and without the layer the same restore just takes longer.
"""

import asyncio
import time

from ..db.tables import SandboxRow
from ..runtimes import Image


class Layers:
    def __init__(self) -> None:
        self.ready: dict[str, tuple[Image, str]] = {}
        """By template id: the template's image with the layer's id, and the id of the image below it."""
        self.last_used: dict[str, float] = {}
        self.changed = asyncio.Event()

    def image_for(self, row: SandboxRow) -> Image | None:
        """Return the layer that a new container of this sandbox should begin on, if there is one."""
        if not row.template:
            return None
        self.last_used[key := row.template["id"]] = time.time()
        layer, base_id = self.ready.get(key, (None, None))
        return layer if base_id == row.image["id"] else None

    def template_of(self, image_id: str) -> str | None:
        return next((key for key, (layer, _) in self.ready.items() if layer.id == image_id), None)

    def note_lost(self, layer: Image) -> None:
        self.ready.pop(self.template_of(layer.id) or "", None)
        self.changed.set()
