"""`ioprofile bench`: measure this node, and write its profile."""

import platform
import sys
from dataclasses import replace
from typing import Any, TextIO

from ioprofile.cli import output
from ioprofile.cli.console import Parser, note, progress
from ioprofile.node.bench import DEFAULT_SECONDS, ENGINES, run_bench
from ioprofile.node.bench_disk import WORKLOADS
from ioprofile.node.profile import Node, write_profile
from ioprofile.report.records import write_csv
from ioprofile.text import human_bytes, human_seconds, visible
from ioprofile.units import parse_duration

_COLUMNS = ("node", "score", "dir", "value", "unit", "method", "spread")


def duration(text: str) -> float:
    return parse_duration(text)  # argparse names this function in its message


def build_parser() -> Parser:
    parser = Parser(
        prog="ioprofile bench",
        description="Measure this node's capacity, CPU, memory and disks. "
        "The profile is what the factors between nodes are made from.",
    )
    add = parser.add_argument
    add(
        "--dir",
        action="append",
        metavar="DIR",
        help="a folder on a disk to measure; repeats, and the first gives the node's scores (default: .)",
    )
    add("--name", help="the node's name (default: the host name)")
    add(
        "--engine",
        choices=ENGINES,
        default="auto",
        help="tools is sysbench and fio; auto takes each where it is installed (default: auto)",
    )
    add(
        "--seconds",
        type=duration,
        default=DEFAULT_SECONDS,
        help=f"the time for all of it (default: {DEFAULT_SECONDS:g})",
    )
    add("--format", choices=output.FORMATS, default="table", help="what goes to standard output (default: table)")
    add("-o", "--output", metavar="FILE", help="write the profile to FILE as JSON, whole or not at all")
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_args(argv)
    output.check(args)
    name = platform.node() if args.name is None else args.name
    with progress(f"Measuring {name}", 1) as update:
        node = run_bench(name, args.dir or ["."], args.engine, args.seconds, update)
    if args.output is not None:
        with output.destination(args, sys.stdout) as stream:
            write_profile(stream, node)
    if args.output not in ("-", "/dev/stdout"):
        _show(node, args.format, sys.stdout)
    for warning in node.details["warnings"]:
        note(warning)
    return 0


def _show(node: Node, form: str, stream: TextIO) -> None:
    scores = [(name, None, score._asdict()) for name, score in node.scores.items() if name not in WORKLOADS]
    scores += [(name, disk["dir"], score) for disk in node.details["disks"] for name, score in disk["scores"].items()]
    rows = [{"node": node.name, "score": name, "dir": folder, **score} for name, folder, score in scores]
    if form == "json":  # with rows, as every report has, and still a profile
        write_profile(stream, replace(node, details=node.details | {"rows": rows}))
    elif form == "csv":
        write_csv(stream, _COLUMNS, rows)
    else:
        print(
            f"{visible(node.name)}: {node.capacity['cpus']:g} CPUs, {human_bytes(node.capacity['memory'])} of memory",
            file=stream,
        )
        _table(rows, None, stream)
        for disk in node.details["disks"]:
            print(
                visible(f"{disk['dir']}: {disk['type']} on {disk['mount']}, {human_bytes(disk['free'])} free"),
                file=stream,
            )
            _table(rows, disk["dir"], stream)


def _table(rows: list[dict[str, Any]], folder: str | None, stream: TextIO) -> None:
    for row in rows:
        if row["dir"] == folder:
            spread = "-" if row["spread"] is None else f"{row['spread']:.0%}"
            print(
                f"  {row['score']:<16}{_figure(row['value'], row['unit']):>17}  spread {spread:>4}  {row['method']}",
                file=stream,
            )


def _figure(value: float, unit: str) -> str:
    if unit == "bytes/s":
        return f"{human_bytes(value)}/s"
    if unit == "FLOP/s":
        return f"{value / 1e9:,.1f} GFLOP/s"
    return human_seconds(value) if unit == "s" else f"{value:,.0f} {unit}"
