"""Trees, packs and stores; capture and restore. docs/snapshots.md gives the format and the write order."""
