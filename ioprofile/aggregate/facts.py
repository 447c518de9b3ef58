"""What ioprofile's own captures say about themselves, in either format."""

from typing import Any

from ioprofile.aggregate.table import CallsTable

_COUNTERS = ("read_bytes", "write_bytes", "rchar", "wchar")


def checked(facts: dict[str, Any]) -> dict[str, Any]:
    """Raises what a damaged value raises, here rather than in a report."""
    sure: dict[str, Any] = {key: int(float(facts[key]) * 1e6) / 1e6 for key in ("started", "ended") if key in facts}
    if facts.get("mounts"):
        sure["mounts"] = list(map(str, facts["mounts"]))
    if facts.get("accounted"):
        sure["accounted"] = {key: int(facts["accounted"][key]) for key in _COUNTERS}
    return facts | sure


def with_facts(table: CallsTable, facts: dict[str, Any]) -> CallsTable:
    if "started" in facts and "ended" in facts:
        table.coverage.duration_seconds = facts["ended"] - facts["started"]
    table.mounts, table.accounted = facts.get("mounts") or None, facts.get("accounted") or None
    return table
