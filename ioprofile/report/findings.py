"""Findings as text, and as records."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import TextIO

from ioprofile.aggregate.columns import values_of
from ioprofile.aggregate.table import CallsTable
from ioprofile.analysis.findings.find import Explanation, Finding
from ioprofile.analysis.ledger import PARTS, Ledger
from ioprofile.report.ledger import ESTIMATE_NOTE, IN_FLIGHT_TITLES, PART_TITLES, in_flight_cells, leading_kinds
from ioprofile.report.tables import Column, write_table
from ioprofile.text import counted, human_seconds, visible

COLUMNS = ("rank", "kind", "title", "seconds", "share", "evidence", "advice", "files")
_WIDTH = 100
_MAX_IN_FLIGHT = 10
_MAX_KINDS = 6


def finding_records(explanation: Explanation, length: float | None, flat: bool) -> Iterator[dict[str, object]]:
    """With `flat`, each list is one text, for CSV."""
    for rank, finding in enumerate(explanation.findings, 1):
        record = {"rank": rank, **asdict(finding), "share": _share(finding, length)}
        if flat:
            for key in ("evidence", "advice", "files"):
                record[key] = " | ".join(record[key])
        yield {key: record[key] for key in COLUMNS}


def unanswered_sentences(explanation: Explanation) -> list[str]:
    """Turn the notes on unanswered questions into sentences, to match those of the findings."""
    return [f"{note[0].upper()}{note[1:]}." for note in explanation.unanswered]


def write_findings(stream: TextIO, explanation: Explanation, table: CallsTable) -> None:
    length = table.coverage.duration_seconds
    scope = counted(sum(values_of(table.rows, "count")), "call")
    if table.coverage.samples is not None:
        scope = counted(table.coverage.samples, "sample")
    if length:
        scope += f" over {human_seconds(length)}"
    stream.write(f"{scope} ({visible(table.coverage.collector)}): {verdict(explanation)}.\n")
    _write_in_flight(stream, table)
    if explanation.ledger:
        _write_ledger(stream, explanation.ledger)
    write_ranked(stream, explanation.findings, length)
    if sentences := unexplained_sentences(explanation, length):
        stream.write("\nUnexplained\n")
        _write_sentences(stream, "   ", sentences)
    if explanation.unanswered:
        stream.write("\nWhat this capture cannot answer\n")
        for sentence in unanswered_sentences(explanation):
            _write_sentences(stream, "   - ", [sentence])


def write_ranked(stream: TextIO, findings: list[Finding], length: float | None) -> None:
    for rank, finding in enumerate(findings, 1):
        stream.write(f"\n{rank}. {visible(finding.title)}{_stake(finding, length)}\n")
        _write_sentences(stream, "   Evidence  ", finding.evidence)
        for index, name in enumerate(finding.files):
            stream.write(f"   {'' if index else 'Files':10}{visible(name)}\n")
        _write_sentences(stream, "   Try       ", finding.advice)


def verdict(explanation: Explanation) -> str:
    """Sum up the findings. "Nothing stands out" is said only if all the time is accounted for."""
    if explanation.findings:
        return counted(len(explanation.findings), "finding")
    if explanation.is_accounted_for:
        return "nothing stands out"
    if explanation.unexplained_seconds:
        return f"no finding, but {human_seconds(explanation.unexplained_seconds)} is unexplained"
    return "no finding, but the time outside the calls is unexplained"


def unexplained_sentences(explanation: Explanation, length: float | None) -> list[str]:
    seconds = explanation.unexplained_seconds
    if explanation.is_accounted_for or not seconds:
        return []
    amount = human_seconds(seconds)
    if explanation.ledger is None:
        share = f" ({seconds / length:.0%} of the capture)" if length else ""
        return [f"At least {amount}{share} passed outside the calls seen, in work, idling or waits that it lacks."]
    sentences = [f"Threads waited {amount}, on files or for a CPU, that no finding accounts for."]
    if 2 * explanation.unexplained_run_queue > seconds:
        sentences.append(f"Most of it, {human_seconds(explanation.unexplained_run_queue)}, was for a CPU.")
    elif explanation.largest_unexplained:
        call, name = explanation.largest_unexplained
        sentences.append(f"The largest part in calls is {call} on {name}.")
    else:
        sentences.append("Little of it is in the calls seen: page faults and libaio or io_uring wait outside them.")
    return sentences


def _write_in_flight(stream: TextIO, table: CallsTable) -> None:
    lines = in_flight_cells(table)
    if not lines:
        return
    stream.write("\nIn flight at the end\n")
    columns = [Column(title, numeric=index == 0) for index, title in enumerate(IN_FLIGHT_TITLES)]
    write_table(stream, columns, lines[:_MAX_IN_FLIGHT])
    if len(lines) > _MAX_IN_FLIGHT:
        stream.write(f"and {len(lines) - _MAX_IN_FLIGHT:,} more, which --format json lists\n")


def _write_ledger(stream: TextIO, ledger: Ledger) -> None:
    stream.write("\nWhere the threads' time went\n")
    accounts = list(leading_kinds(ledger, _MAX_KINDS).items())
    if len(accounts) > 1:
        accounts.insert(0, ("all", ledger.total))
    columns = [Column(title, numeric=True) for title in (*PART_TITLES.values(), "threads")]
    lines = [
        [*(f"{getattr(account, part):.2f} s" for part in PARTS), f"{account.threads:,}", kind]
        for kind, account in accounts
    ]
    write_table(stream, [*columns, Column("kind")], lines)
    if ledger.is_estimated:
        stream.write(f"{ESTIMATE_NOTE}\n")


def _share(finding: Finding, length: float | None) -> float | None:
    return finding.seconds / length if length and finding.seconds is not None else None


def _stake(finding: Finding, length: float | None) -> str:
    if finding.seconds is None:
        return ""
    text, share = f": {human_seconds(finding.seconds)} at stake", _share(finding, length)
    if share is None:
        return text
    if share > 1:
        return f"{text}, or {share:.1f} threads waiting at any moment"
    if share < 0.01:
        return f"{text}, under 1% of the capture"
    return f"{text}, {share:.0%} of the capture"


def _write_sentences(stream: TextIO, label: str, sentences: list[str]) -> None:
    blank = " " * len(label)
    for index, sentence in enumerate(sentences):
        first = blank if index else label
        text = textwrap.fill(
            visible(sentence), _WIDTH, initial_indent=first, subsequent_indent=blank, break_on_hyphens=False
        )
        stream.write(f"{text}\n")
