"""A large table is kept as columns and reported by other code. Every answer must be that of a small one."""

import errno
import io
import pickle
import random
from operator import add

import pytest

from ioprofile import read_capture
from ioprofile.aggregate import columns, frames
from ioprofile.aggregate.many_sums import ManySums
from ioprofile.aggregate.reader import read_captures
from ioprofile.aggregate.table import ALL_CALLS, Detail, Query
from ioprofile.analysis.findings.find import query_for_findings
from ioprofile.analysis.findings.minor_files import MinorFiles
from ioprofile.analysis.pivot import View, pivot
from ioprofile.analysis.roles import load_roles
from ioprofile.cli.main import main
from ioprofile.report import tables
from ioprofile.report.profile import write_terminal

from support.busy import THREADS, bucket, header
from support.common import ROOT

SAMPLES = [path for path in sorted((ROOT / "samples").iterdir()) if path.suffix in (".capture", ".iop")]
NAMES = ["/a/f{}", "/a/f{}", "/b/x{}.tmp", "/db/t{}.ibd", "/db/pg_wal/{:024X}", "relative{}"]


def write_log(path, seed, has_untimed=False):
    rng, lines = random.Random(seed), []

    def call(text, result, slowness=1):
        took = f" <{slowness * rng.lognormvariate(-8.5, 1):.6f}>"
        if has_untimed and rng.random() < 0.01:
            took = ""
        lines.append(f"7 {1_700_000_000 + len(lines) / 2000:.6f} {text} = {result}{took}\n")

    for number in range(500):
        name = rng.choice(NAMES).format(rng.randrange(400))
        if number == 250:
            call('getcwd("/a", 4096)', 3)
        if rng.random() < 0.1:
            call(f'openat(AT_FDCWD, "{name}", O_RDONLY)', "-1 ENOENT (No such file or directory)")
            continue
        call(f'openat(AT_FDCWD, "{name}", O_RDWR)', 3)
        for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 40])):
            size = rng.choice([0, 10, 4096, 1 << 20])
            slowness = 1000 if rng.random() < 0.001 else 1
            call(f'{rng.choice(["pread64", "pwrite64"])}(3, ""..., {size}, {rng.randrange(9999)})', size, slowness)
        if rng.random() < 0.3:
            call("fsync(3)", 0, slowness=8)
        call("close(3)", 0)
    path.write_text("".join(lines))
    return str(path)


def write_framed(path, seed, has_histograms=True):
    """The same files come back in later seconds, and their calls wait for different things."""
    rng, calls = random.Random(seed), ["openat", "pread64", "pwrite64", "fsync", "close", "fadvise64", "flock"]
    names = [[number + 1, rng.choice(NAMES[:-1]).format(number), True] for number in range(400)]
    pieces = [
        header(calls, 1.7e9 + seed, waits=True, histograms=has_histograms),
        frames.json_frame(frames.NAMES, names),
    ]
    for second in range(3):
        rows = []
        for file in rng.choices(range(1, 401), k=200):
            thread, made = rng.choice(THREADS[:3]), [(0, 0), (16, 0)]
            made += rng.choices([(5, 4096), (5, 1 << 20), (10, 10), (10, 4096)], k=rng.choice([0, 1, 2, 3, 40]))
            made += [(call, 0) for call in (12, 20, 24) if rng.random() < 0.2]
            for call, size in made:
                waits = [int(rng.lognormvariate(9, 1)), rng.randrange(999), 0, 0, 0, 0, 0, 0]
                cause = rng.choice({5: [0, 0, 2], 10: [0, 0, 0, 4], 12: [2, 3], 20: [0, 2], 24: [0, 5]}.get(call, [0]))
                waits[cause] += int(rng.lognormvariate(13.5, 1)) if cause else 0
                fetched = rng.choice([1 << 12, 1 << 20]) if cause == 2 else 0
                error = errno.ENOENT if not call and rng.random() < 0.1 else 0
                buckets = (bucket(sum(waits)), bucket(size)) if has_histograms else (-1, -1)
                key = frames.KEY.pack(file, 0, THREADS[0], thread, call, error, *buckets)
                sums = 1, size, sum(waits), fetched, rng.random() < 0.01, rng.random() < 0.7
                rows.append((key, frames.SUMS_WITH_WAITS.pack(*sums, *waits)))
        keys, sums = zip(*rows, strict=True)
        pieces.append(frames.frame(frames.ROWS, b"".join([frames.INTERVAL.pack(second), *keys, *sums])))
    path.write_bytes(b"".join([*pieces, frames.json_frame(frames.FACTS, {"ended": 1.7e9 + seed + 3})]))
    return str(path)


@pytest.fixture
def both_ways(monkeypatch, capsys):
    def run(*arguments):
        results = []
        for least_rows, most_cells in ((1 << 30, 1 << 30), (1, 50)):
            monkeypatch.setattr(columns, "MIN_ROWS", least_rows)
            monkeypatch.setattr(tables, "_MAX_RICH_CELLS", most_cells)
            assert main(arguments) == 0
            output = capsys.readouterr()
            results.append((output.out + output.err).splitlines())
        assert results[0] == results[1]
        assert len(results[0]) > 3
        return results[0]

    return run


@pytest.mark.parametrize("has_untimed", [False, True])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--top 5",
        "-a p99",
        "-a min",
        "-a p50 -c sizes",
        "-a avg",
        "-c count -a avg",
        "-c sizes",
        "-a p95 --format json",
        "--top 7 -a max --format csv",
        "-g dir",
        "-g filename,pid",
        "-g dir,filename -a p99 --top 9",
    ],
)
def test_the_table(flags, has_untimed, both_ways, tmp_path):
    both_ways(write_log(tmp_path / "log", len(flags), has_untimed), *flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--waits",
        "-a p99 -c sizes",
        "-c count -a avg --top 5",
        "--histograms --waits --format json",
        "-g command,filename",
        "-g filename,pid,role --format csv",
    ],
)
def test_a_framed_capture_alone_and_beside_another(flags, both_ways, tmp_path):
    first, second = write_framed(tmp_path / "a", 1), write_framed(tmp_path / "b", 2)
    both_ways(first, *flags.split())
    both_ways(first, second, *flags.split())


def test_a_log_beside_a_framed_capture(both_ways, tmp_path):
    captures = write_log(tmp_path / "log", 1, has_untimed=True), write_framed(tmp_path / "framed", 1)
    both_ways(*captures, "-c", "sizes")
    both_ways(*captures, "-g", "pid,filename", "--format", "json")


@pytest.mark.parametrize("write", [write_log, write_framed])
def test_the_page(write, both_ways, tmp_path):
    both_ways("explain", write(tmp_path / "capture", 3), "--format", "html")


@pytest.mark.parametrize("is_framed", [False, True])
@pytest.mark.parametrize("columns_of_terminal", ["200", "60"])
@pytest.mark.parametrize(
    "view",
    [View(), View(cell="sizes"), View(cell="count", aggregate="avg"), View(aggregate="p99"), View("pid,filename")],
)
def test_the_table_for_a_terminal(view, columns_of_terminal, is_framed, monkeypatch, tmp_path):
    log = write_framed(tmp_path / "log", 1) if is_framed else write_log(tmp_path / "log", 1, has_untimed=True)
    texts = []
    monkeypatch.setenv("COLUMNS", columns_of_terminal)
    for least_rows, most_cells in ((1 << 30, 1 << 30), (1, 50)):
        monkeypatch.setattr(columns, "MIN_ROWS", least_rows)
        monkeypatch.setattr(tables, "_MAX_RICH_CELLS", most_cells)
        stream = io.StringIO()
        write_terminal(stream, pivot(read_captures([log], Query(view.detail)), view))
        texts.append(stream.getvalue().splitlines())
    assert texts[0] == texts[1]
    assert ("cached" in texts[0][0]) == is_framed
    assert ("Also in the total" in texts[0][-1]) == (columns_of_terminal == "60")


@pytest.mark.parametrize("flags", ["", "--format json", "--totals -c count", "--top 9 -c sizes", "-g dir,pid"])
def test_diff(flags, both_ways, tmp_path):
    both_ways("diff", write_log(tmp_path / "a", 1, has_untimed=True), write_log(tmp_path / "b", 2), *flags.split())


def test_diff_of_framed_captures(both_ways, tmp_path):
    both_ways("diff", write_framed(tmp_path / "a", 1), write_framed(tmp_path / "b", 2), "--waits")


def test_explain_without_histograms(both_ways, tmp_path):
    both_ways("explain", write_framed(tmp_path / "capture", 1, has_histograms=False))


def test_explain_keeps_hits_misses_and_hints_apart(both_ways, tmp_path):
    """The calls are alike in all but the bytes that they fetched."""
    rng, keys, sums = random.Random(0), [], []
    for file in range(1, 601):
        hint, read = (0, 0, rng.choice([0, 1 << 12, 1 << 20])), (5, 1 << 20, rng.choice([0, 1 << 12, 1 << 20]))
        for call, size, fetched in (hint, read):
            took = rng.randrange(20_000, 40_000)
            keys.append(frames.KEY.pack(file, 0, 1, 1, call, 0, bucket(took), bucket(size)))
            sums.append(frames.SUMS.pack(1, size, took, fetched, 0, 0))
    pieces = [
        header(["fadvise64", "read"], 1.7e9),
        frames.json_frame(frames.NAMES, [[file, f"/a/{file}", True] for file in range(1, 601)]),
        frames.frame(frames.ROWS, b"".join([frames.INTERVAL.pack(0), *keys, *sums])),
        frames.json_frame(frames.FACTS, {"ended": 1.7e9 + 0.1}),
    ]
    (tmp_path / "capture").write_bytes(b"".join(pieces))
    assert "was asked for ahead" in " ".join(" ".join(both_ways("explain", str(tmp_path / "capture"))).split())


@pytest.mark.parametrize("write", [write_log, write_framed])
@pytest.mark.parametrize("seed", range(5))
def test_explain(seed, write, both_ways, tmp_path):
    log = write(tmp_path / "log", seed)
    both_ways("explain", log)
    table = read_captures([log], query_for_findings(Query()))
    assert max(MinorFiles(table, load_roles(None)).sizes.values()) > 3


@pytest.mark.parametrize("least_rows", [1, 40])
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_columns_give_the_same_rows(sample, least_rows, monkeypatch):
    query = Query(Detail.ALL | Detail.COMMANDS, also=(Detail.ANY_FILE,), calls=ALL_CALLS)
    for captures in ([sample], [sample, SAMPLES[0]]):
        monkeypatch.setattr(columns, "MIN_ROWS", 1 << 30)
        plain = read_captures(captures, query)
        monkeypatch.setattr(columns, "MIN_ROWS", least_rows)
        large = read_captures(captures, query)
        assert isinstance(large.rows, columns.ColumnRows) or least_rows > 1 or not plain.rows
        assert list(large.rows) == plain.rows
        assert list(large.also[Detail.ANY_FILE]) == plain.also[Detail.ANY_FILE]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_explain_of_each_sample(sample, both_ways):
    both_ways("explain", str(sample))


@pytest.mark.parametrize("write", [write_log, write_framed])
def test_the_python_api(write, monkeypatch, tmp_path):
    path = write(tmp_path / "capture", 1)
    plain = read_capture(path)
    monkeypatch.setattr(columns, "MIN_ROWS", 1)
    for large in (read_capture(path), pickle.loads(pickle.dumps(read_capture(path)))):
        assert large.to_frame().equals(plain.to_frame())
        for question in ({}, {"group_by": ["filename", "pid"], "aggregate": "p99"}, {"group_by": "dir"}):
            assert large.pivot(**question).equals(plain.pivot(**question))


@pytest.mark.parametrize("seed", range(20))
def test_many_sums_are_those_of_a_dict(seed):
    rng = random.Random(seed)
    # Twelve parts of 300 values make more keys than 64 bits can number, and some sums pass 64 bits too.
    values, bits = rng.choice([1, 2, 300]), [rng.choice([0, 7, 8, 16, 32, 63, 64]) for _ in range(3)]
    keys = [tuple(rng.randrange(values) for _ in range(12)) for _ in range(300)]
    many, plain = ManySums(12, 3), {}
    for _ in range(rng.randrange(1, 9)):
        batch = {key: tuple(map(rng.getrandbits, bits)) for key in rng.sample(keys, rng.randrange(1, 300))}
        many.add(batch)
        for key, sums in batch.items():
            plain[key] = tuple(map(add, plain.get(key, (0, 0, 0)), sums))
        assert many.distinct <= len(plain) <= 2 * many.distinct
    parts, sums = many.columns()
    assert list(zip(*([values[code] for code in codes] for codes, values in parts), strict=True)) == list(plain)
    assert list(zip(*sums, strict=True)) == list(plain.values())
