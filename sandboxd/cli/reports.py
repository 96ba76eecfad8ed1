"""The results of work on the store, for people."""

from ..models import CollectionReport, RecoveryReport, UsageReport, VerificationReport
from .rendering import counted, savings, show_table, size
from .streams import harmless, say, show


def show_verification(result: VerificationReport) -> None:
    for damage in result.damage:
        affected = counted(len(damage.snapshots), "snapshot")
        affected += f" and {counted(len(damage.images), 'image')}" if damage.images else ""
        affected += ":" if damage.snapshots or damage.images else "."
        show(harmless(f"{damage.fault.capitalize()}: {damage.object}, which affects {affected}"))
        for snapshot in damage.snapshots:
            show(harmless(f"  {snapshot.id} of {snapshot.sandbox}"))
        for image in damage.images:
            show(harmless(f"  image {image:.19}, which is read again when it is next used"))
    read = f"{counted(result.snapshots, 'snapshot')} in {counted(result.packs, 'pack')}"
    found = "no damage" if result.ok else counted(len(result.damage), "missing or damaged object")
    show(f"Checked {read} ({size(result.read_bytes)}), and found {found}.")


def show_collection(result: CollectionReport) -> None:
    expire, delete, repack, free = (
        ("Would expire", "delete", "repack", "free")
        if result.dry_run
        else ("Expired", "deleted", "repacked", "freed")
    )
    show(
        f"{expire} {counted(len(result.expired_snapshots), 'snapshot')}, "
        f"{delete} {counted(result.deleted_packs, 'pack')}, {repack} {result.repacked_packs}, "
        f"and {free} {size(result.freed_bytes)}."
    )


def show_usage(result: UsageReport) -> None:
    rows = [
        (
            item.name + " (deleted)" * item.deleted,
            item.snapshots,
            None if item.deleted else size(item.size_bytes),
            None if item.deleted else size(item.delete_frees_bytes),
            size(item.purge_frees_bytes),
        )
        for item in result.sandboxes
    ]
    show_table(("SANDBOX", "SNAPSHOTS", "SIZE", "RM FREES", "RM --PURGE FREES"), rows)
    show("")
    totals = {
        "snapshots": result.snapshots,
        "as full copies": size(result.size_bytes),
        "stored": size(result.stored_bytes),
        "of that, shared": size(result.shared_bytes),
        "savings": savings(result.size_bytes, result.stored_bytes),
    }
    show_table(("", ""), totals.items())
    if not result.complete:
        say("Some snapshots are damaged, and are not counted in full. `sandboxd store verify` names them.")


def show_recovery(result: RecoveryReport) -> None:
    boxes = f"{len(result.sandboxes)} sandbox{'es' * (len(result.sandboxes) != 1)}"
    show(f"Recovered {boxes} and {counted(result.snapshots, 'snapshot')}.")
    sections = {
        "Sandboxes": result.sandboxes,
        "Warnings": result.warnings,
        "Supply again": result.supply_again,
        "Note": result.notes,
    }
    for title, lines in sections.items():
        if lines:
            show("\n".join([f"\n{title}:", *(f"  {harmless(line)}" for line in lines)]))
