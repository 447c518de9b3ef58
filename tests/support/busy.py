"""Made-up framed captures of busy machines, with each call in a row of its own."""

import random

from ioprofile.aggregate import facts, frames
from ioprofile.aggregate.device import frames as device_frames
from ioprofile.aggregate.device.table import DeviceRow
from ioprofile.aggregate.table import Task, ThreadTime

THREADS = range(1000, 1032)


def header(calls, started, **others):
    first = {"version": 2, "collector": "ebpf", "calls": calls, "started": started, "clock": 0}
    first |= {"histograms": True, "stacks": False, "events_from": None, "all_fds": False} | others
    tasks = facts.tasks_fact(Task(THREADS[0], thread, "server", "worker") for thread in THREADS)
    return frames.MAGIC + frames.json_frame(frames.FACTS, first) + frames.json_frame(frames.FACTS, tasks)


def busy_capture(seconds, calls_a_second, started=1.7e9):
    """32 threads on 200 files. Yield the header, a piece for each second, and the trailer."""
    rng = random.Random(0)
    files = [rng.getrandbits(64) for _ in range(200)]
    names = [[file, f"/data/t{number}.ibd", True] for number, file in enumerate(files)]
    yield header(["pread64", "pwrite64"], started) + frames.json_frame(frames.NAMES, names)
    for second in range(seconds):
        keys, sums = [], []
        for _ in range(calls_a_second):
            call, size = (1, 16384) if rng.random() < 0.7 else (6, 4096)
            took = int(rng.lognormvariate(9.5, 0.6))
            buckets = bucket(took), bucket(size)
            keys.append(frames.KEY.pack(rng.choice(files), 0, THREADS[0], rng.choice(THREADS), call, 0, *buckets))
            sums.append(frames.SUMS.pack(1, size, took, 0, 0, 1))
        times = [ThreadTime(THREADS[0], thread, second, 1, rng.random() / 99, 0, 0) for thread in THREADS]
        rows = frames.frame(frames.ROWS, b"".join([frames.INTERVAL.pack(second), *keys, *sums]))
        yield rows + frames.json_frame(frames.FACTS, facts.times_fact(times))
    yield frames.json_frame(frames.FACTS, {"ended": started + seconds})


def walk_capture(files, seed, started=1.7e9):
    """A process opens, reads and closes each of a range of files, 10,000 a second. One read in ten is cold."""
    rng = random.Random(seed)
    yield header(["openat", "read", "close"], started, waits=True)
    for second, first in enumerate(range(0, len(files), 10_000)):
        numbers, keys, sums = files[first : first + 10_000], [], []
        for number in numbers:
            for call in (0, 5, 8):
                size, on_cpu = rng.randrange(1, 65536) if call == 5 else 0, int(rng.lognormvariate(9.5, 0.6))
                blocked = int(rng.lognormvariate(12, 0.6)) if size and rng.random() < 0.1 else 0
                took, waits = on_cpu + blocked, (on_cpu, 0, blocked, 0, 0, 0, 0, 0)
                keys.append(frames.KEY.pack(number + 1, 0, THREADS[0], THREADS[0], call, 0, bucket(took), bucket(size)))
                sums.append(frames.SUMS_WITH_WAITS.pack(1, size, took, size if blocked else 0, 0, 0, *waits))
        names = [[number + 1, f"/srv/store/d{number // 1000:04}/object-{number:07}.bin", True] for number in numbers]
        yield frames.json_frame(frames.NAMES, names)
        yield frames.frame(frames.ROWS, b"".join([frames.INTERVAL.pack(second), *keys, *sums]))
    yield frames.json_frame(frames.FACTS, {"ended": started + len(files) / 10_000})


def busy_device_capture(seconds, files, started=1.7e9):
    """A disk on which each file is read and written in every second, 4 KiB at a time."""
    about = device_frames.devices_fact({"vda": "vda"}, has_rows=True, has_written=False)
    yield device_frames.header("ebpf", started) + frames.json_frame(frames.FACTS, about)
    rows = [
        DeviceRow("vda", f"/data/t{number}.ibd", 1000, "server", "/", direction, "direct", 1, 4096, 1, 1e-5, 1e-4)
        for number in range(files)
        for direction in ("read", "write")
    ]
    for second in range(seconds):
        yield device_frames.rows_frames(second, rows)
    yield frames.json_frame(frames.FACTS, {"ended": started + seconds})


def bucket(amount):
    spare_bits = max(0, amount.bit_length() - 5)
    return 16 * spare_bits + (amount >> spare_bits)
