"""Trees, packs and stores; capture and restore. docs/format.md gives the format and the write order."""
