"""The recorder's rules, on deliveries that are made up here."""

import os
import random
import time
import tracemalloc
from itertools import pairwise

import pytest

from ioprofile.agent.incidents import folder, triggers
from ioprofile.agent.incidents.history import History
from ioprofile.agent.incidents.recorder import Recorder
from ioprofile.agent.settings import read_config
from ioprofile.agent.totals import LATENCY_BOUNDS, OVERFLOW, Stalls, Totals
from ioprofile.agent.tracing.deliveries import Deliveries, Delivery, SlowCall
from ioprofile.agent.tracing.devices import MAX_OWNERS, DeviceTotals
from ioprofile.agent.tracing.stand_ins import StandIns
from ioprofile.aggregate import frames
from ioprofile.aggregate.buckets import lower_bound
from ioprofile.aggregate.device.table import DeviceRow
from ioprofile.aggregate.framed import FramedReader
from ioprofile.aggregate.table import CallsTable, Coverage, Detail, InFlight, Query, Row
from ioprofile.analysis.roles import load_roles
from ioprofile.errors import InputError

HEADER = {
    "version": 2,
    "collector": "ebpf",
    "calls": ["fsync"],
    "started": 1e9,
    "clock": 0,
    "histograms": True,
    "stacks": False,
    "waits": False,
    "events_from": None,
    "all_fds": False,
}


def config(tmp_path, text):
    (tmp_path / "agent.toml").write_text(f'[[watch]]\nprocess = "db"\n[recorder]\ndir = "incidents"\n{text}')
    return read_config(str(tmp_path / "agent.toml"), []).recorder


class Bench:
    """A recorder whose captures land in a list."""

    def __init__(self, tmp_path, text):
        self.recorder = Recorder(config(tmp_path, text), None, [])
        self.recorder.saver.close()
        self.cuttings = []
        self.recorder.saver.put = self.cuttings.append
        self.recorder.begin(dict(HEADER))
        self.now = 0

    def second(self, **contents):
        self.now += 1
        self.recorder.add(Delivery(self.now - 1, self.now, **contents), lambda process: ["db"], {"/"})

    def idle(self, seconds):
        for _ in range(seconds):
            self.second()

    def stall(self, seconds):
        for age in range(1, seconds + 1):
            self.second(in_flight=[InFlight(1, 1, "fsync", "/log", age)])
        self.second(slow_calls=[SlowCall(1, "fsync", "/log", seconds + 0.5)])

    @property
    def spans(self):
        return [(each.slices[0].start, each.slices[-1].end) for each in self.cuttings]


@pytest.mark.parametrize("seconds", [0, 3, 40, 1000])
def test_a_stall_of_any_length_makes_one_file(tmp_path, seconds):
    bench = Bench(tmp_path, "pressure = 0\nkeep = 60\nmin_gap = 0\nslower_than = 0.5")
    bench.idle(100)
    bench.stall(seconds)
    bench.idle(100)
    assert (bench.spans, sum(bench.recorder.incidents.values())) == ([(41, 111)], 1)


def test_a_call_that_never_returns_hides_no_later_incident(tmp_path):
    bench = Bench(tmp_path, "pressure = 0")
    for age in range(1, 200):
        slow = [SlowCall(2, "write", "/data", 2)] if age == 150 else []
        bench.second(in_flight=[InFlight(1, 1, "flock", "/standby", age)], slow_calls=slow)
    assert [each.trigger["kind"] for each in bench.cuttings] == ["stuck_call", "slow_call"]


@pytest.mark.parametrize("seed", range(10))
def test_files_keep_their_distance_and_hold_every_incident(tmp_path, seed):
    chance, bench, stalls = random.Random(seed), Bench(tmp_path, "pressure = 0\nkeep = 20\nafter = 3\nmin_gap = 90"), []
    for _ in range(30):
        bench.idle(chance.randrange(6, 120))
        bench.stall(1)
        stalls.append(bench.now - 1)
    bench.idle(100)
    ends = [end for _, end in bench.spans]
    assert min(later - earlier for earlier, later in pairwise(ends)) >= 90
    assert all(any(start < stall <= end for start, end in bench.spans) for stall in stalls)
    assert bench.recorder.incidents["stuck_call"] == 30


@pytest.mark.parametrize(("waited", "incidents"), [(0.9, 2), (0.01, 0)])
def test_pressure_counts_once_for_each_rise_and_only_if_the_watches_wait(tmp_path, monkeypatch, waited, incidents):
    stalled = 0.0
    monkeypatch.setattr(triggers, "stalled_seconds", lambda: stalled)
    bench = Bench(tmp_path, "keep = 30")
    waits = (0, 0, waited, 0, 0, 0, 0, 0)
    row = Row(1, None, "fsync", None, "/log", None, None, None, None, None, 9, 0, waited, None, None, waits)
    for share in [0.1] * 20 + [0.9] * 200 + [0.1] * 40 + [0.9] * 20:
        stalled += share
        bench.second(rows=[row])
    assert bench.recorder.incidents["pressure"] == incidents


def test_memory_is_bounded_and_the_capture_says_what_that_cost(tmp_path):
    bench = Bench(tmp_path, 'pressure = 0\nmax_memory = "1MiB"\nafter = 30')
    noise = [(b"x", random.Random(1).randbytes(100_000))]
    for second in range(80):
        bench.second(frames=noise, slow_calls=[SlowCall(1, "fsync", "/log", 1)] if second == 40 else [])
        assert bench.recorder.history.size <= 1 << 20
    ((start, end),) = bench.spans
    assert start <= 40 < end
    assert "raise max_memory" in bench.cuttings[0].notes[0]


def test_the_history_takes_no_more_memory_than_it_counts():
    history, delivery = History(1 << 20), Delivery(0, 1, frames=[(b"x", bytes(1 << 20))])
    tracemalloc.start()
    try:
        for _ in range(20):
            history.add(delivery, since=0)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(history.slices) == 20 and held < history.size + 100_000


def rows_frame(second, rows):
    keys = b"".join(frames.KEY.pack(file, 0, 1, 1, 0, 0, bucket, 0) for file, bucket in rows)
    sums = b"".join(frames.SUMS.pack(1, 0, lower_bound(bucket), 0, 0, 0) for _, bucket in rows)
    return frames.frame(frames.ROWS, frames.INTERVAL.pack(second) + keys + sums)


def test_files_of_one_role_and_mount_are_counted_as_one_and_as_they_would_be_singly():
    roles, mounts, chance = load_roles(None), ["/", "/data", "/data/bound.ibd"], random.Random(1)
    stand_ins = StandIns(roles)
    stand_ins.set_mounts([*mounts, "/data/of another watch"])
    folders, endings = ["/tmp", "/data", "/data/of another watch"], [".ibd", ".log", ""]
    names = ["/data/bound.ibd", *(f"{chance.choice(folders)}/{n}{chance.choice(endings)}" for n in range(300))]
    piece = frames.MAGIC + frames.json_frame(frames.FACTS, HEADER)
    piece += frames.json_frame(frames.NAMES, [(file, name, 1) for file, name in enumerate(names, 1)])
    piece += rows_frame(0, [(file, 100) for file in range(1, len(names) + 1)])
    piece += frames.json_frame(frames.FACTS, {"times": []})
    sums, sizes = [], []
    for deliveries in (Deliveries(1), Deliveries(1, stand_ins.of)):
        rows, totals = deliveries.feed(piece).rows, Totals(roles, 32)
        totals.add(CallsTable(rows, Coverage("ebpf"), mounts=mounts))
        sums.append({key: figures["calls"] for key, figures in totals.sums.items()})
        sizes.append(len(rows))
    assert sums[0] == sums[1] and len(sums[0]) == 7
    assert sizes == [301, 10]


def test_a_cutting_and_the_histogram_agree_with_the_whole_capture(tmp_path):
    chance, deliveries, stalls = random.Random(3), Deliveries(1), Stalls()
    bench = Bench(tmp_path, "pressure = 0\nkeep = 10")
    whole = frames.MAGIC + frames.json_frame(frames.FACTS, HEADER)
    whole += frames.json_frame(frames.NAMES, [(file, f"/data/{file}", 1) for file in range(1, 20)])
    whole += frames.json_frame(frames.FACTS, {"tasks": [[1, 1, "db", "db", "/"]]})
    deliveries.feed(whole)
    slow = []
    for second in range(30):
        piece = rows_frame(second, [(chance.randrange(1, 20), chance.randrange(530)) for _ in range(50)])
        piece += frames.json_frame(frames.FACTS, {"times": [[1, 1, second, 1, 0.5, 0, None]]})
        quotas = {"quotas_second": second, "cpu_quotas": [["/pod", 1, 10, int(second in (3, 25))]]}
        piece += frames.json_frame(frames.FACTS, quotas)
        whole += piece
        delivery = deliveries.feed(piece)
        stalls.add(delivery.rows)
        slow += [call.seconds for call in delivery.slow_calls]
        if second == 29:
            bench.recorder.ask()
        bench.second(frames=delivery.frames)

    def read(capture, since=0):
        reader = FramedReader(Query(Detail.ALL | Detail.COMMANDS, since=since), "capture")
        reader.feed(capture)
        return reader.finish()[0]

    cut, same = read(b"".join(bench.cuttings[0].pieces())), read(whole, since=20)
    assert cut.rows == [row._replace(interval=row.interval - 20) for row in same.rows]
    assert cut.times == [each._replace(interval=each.interval - 20) for each in same.times]
    assert cut.cpu_quotas == same.cpu_quotas == [("/pod", 1, 100, 1)]
    assert read(b"".join(bench.cuttings[0].pieces()), since=4).cpu_quotas == [("/pod", 1, 60, 1)]
    assert (cut.started, cut.coverage.duration_seconds, len(cut.times)) == (1e9 + 20, 10, 10)
    assert len(slow) == sum(row.count for row in read(whole).rows if row.latency_bucket >= 1e9) > 0
    for index, bound in enumerate(LATENCY_BOUNDS):
        below = sum(row.count for row in read(whole).rows if row.latency_bucket < bound)
        assert sum(stalls.latencies["sync"][: index + 1]) == below


def test_pruning_goes_by_age_and_size_and_spares_other_files(tmp_path):
    def make(name, hours, size):
        (tmp_path / name).write_bytes(bytes(size))
        os.utime(tmp_path / name, (time.time() - 3600 * hours,) * 2)
        return name

    spared = {make("notes.capture", 99, 500), make(".incident-00000000000a.tmp", 0, 1)}
    make(".incident-00000000000b.tmp", 2, 1)
    names = [make(f"2030010{day}T000000Z-slow_call.capture", 10 * day, 100) for day in range(5)]
    for max_hours, max_bytes, kept in ((35, 1000, 4), (35, 250, 2), (35, 50, 1)):
        folder.prune(str(tmp_path), 3600 * max_hours, max_bytes)
        assert set(os.listdir(tmp_path)) == spared.union(names[:kept])


def test_device_labels_are_bounded_and_pods_that_left_make_room():
    def row(pod):
        cgroup = f"/kubepods/burstable/pod{pod:08x}-0000-0000-0000-000000000000"
        return DeviceRow("sda", None, 1, "db", cgroup, "write", "direct", 1, 10, 0, 0, 0)

    totals = DeviceTotals()
    totals.add([row(pod) for pod in range(1000)], now=0)
    assert len(totals.bytes) == MAX_OWNERS + 1
    assert totals.bytes["sda", OVERFLOW, ""]["write"] == 10 * (1000 - MAX_OWNERS)
    totals.add([row(0xABC)], now=4000)
    assert [pod for _, _, pod in totals.bytes] == ["00000abc-0000-0000-0000-000000000000"]


@pytest.mark.parametrize(
    "text", ["keep = 'long'", "max_size = '1 parsec'", "max_memory = 5", "pressure = 60", "kep = 1"]
)
def test_a_bad_setting_is_named(tmp_path, text):
    with pytest.raises(InputError, match=text.split()[0]):
        config(tmp_path, text)
