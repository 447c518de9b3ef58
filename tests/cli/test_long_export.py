"""An export puts its rows aside as it reads, and gives the same figures as one that holds them."""

import csv
import io
import json
from collections import Counter

import pyarrow.parquet
import pytest

from ioprofile.aggregate import limits
from ioprofile.aggregate.spool import Spool
from ioprofile.aggregate.table import Query
from ioprofile.report.export import export

from support.busy import busy_capture, busy_device_capture
from support.common import ROOT

SUMS = ("count", "bytes", "seconds", "jumps")


def exported(names, to, query=None):
    stream = io.TextIOWrapper(io.BytesIO())
    export(stream, list(map(str, names)), to, query or Query(), notes=[])
    stream.flush()
    return stream.buffer.getvalue()


def sums_by_key(data):
    sums = Counter()
    for record in csv.DictReader(io.StringIO(data.decode())):
        amounts = {name: float(record.pop(name, 0) or 0) for name in SUMS}
        sums.update({(name, *record.values()): amount for name, amount in amounts.items()})
    return sums


@pytest.mark.parametrize(
    "names",
    [["postgres.capture"], ["sampled-v2.iop"], ["device-v2.iop"], ["lock-v2.iop", "lock-v2.capture", "engines.iop"]],
)
def test_spooled_rows_are_the_same_rows(names, monkeypatch):
    names = [ROOT / "samples" / name for name in names]
    held = sums_by_key(exported(names, "csv"))
    monkeypatch.setattr(Spool, "max_rows", 1)
    assert held and sums_by_key(exported(names, "csv")) == pytest.approx(held)


def test_a_capture_with_more_rows_than_a_table_may_hold_exports(tmp_path, monkeypatch):
    capture = tmp_path / "capture"
    capture.write_bytes(b"".join(busy_capture(seconds=30, calls_a_second=200)))
    monkeypatch.setattr(Spool, "max_rows", 100)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    assert sum(amount for key, amount in sums_by_key(exported([capture], "csv")).items() if key[0] == "count") == 6000
    assert sum(pyarrow.parquet.read_table(io.BytesIO(exported([capture], "parquet")))["count"].to_pylist()) == 6000
    events = json.loads(exported([capture], "perfetto"))["traceEvents"]
    assert [event["args"]["value"] for event in events if event["name"] == "calls/s"] == [200] * 30 + [0]


def test_captures_of_a_device_with_more_rows_than_a_table_may_hold_export(tmp_path, monkeypatch):
    early, late = tmp_path / "early", tmp_path / "late"
    early.write_bytes(b"".join(busy_device_capture(seconds=60, files=20)))
    late.write_bytes(b"".join(busy_device_capture(seconds=60, files=20, started=1.7e9 + 100)))
    monkeypatch.setattr(Spool, "max_rows", 100)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    records = csv.DictReader(io.StringIO(exported([early, late], "csv").decode()))
    assert Counter(float(record["interval"]) for record in records) == dict.fromkeys([*range(60), *range(100, 160)], 40)
    chosen = pyarrow.parquet.read_table(io.BytesIO(exported([early], "parquet", Query(paths=("t7.ibd",)))))
    assert Counter(chosen["filename"].to_pylist()) == {"/data/t7.ibd": 120}
    events = json.loads(exported([early], "perfetto"))["traceEvents"]
    by_server = [event["args"]["value"] for event in events if event["name"] == "device bytes/s by server"]
    assert by_server == [40 * 4096] * 60 + [0]
