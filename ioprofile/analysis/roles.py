"""What a file is for, by its name. The built-in rules are in roles.toml."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable
from fnmatch import translate
from functools import cache
from typing import Any, NamedTuple

from ioprofile.aggregate.kinds import spellings
from ioprofile.aggregate.table import Row
from ioprofile.errors import InputError
from ioprofile.notes import Notes
from ioprofile.settings import read_toml

OTHER = "other"
_BUILT_IN = os.path.join(os.path.dirname(__file__), "roles.toml")


class Rule(NamedTuple):
    role: str
    engine: str | None
    paths: list[str]  # These globs are matched against the whole path.
    leaves: list[str]  # These are matched against the path's last component.
    min_write_bytes: int | None = None  # If set, the rule is only for writes of at least this size.


class _Matcher:
    """Finds the first of many rules that matches a name, without a step of Python for each."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self._paths = _first_of([rule.paths for rule in rules])
        self._leaves = _first_of([rule.leaves for rule in rules])
        # A glob with a star is slow to fail, and most paths do not even hold its plain text.
        texts = {_plain_text(glob) for rule in rules for glob in rule.paths}
        self._texts = re.compile("|".join(map(re.escape, texts)))

    def rule_for(self, name: str) -> Rule | None:
        first = _number_in(self._leaves.match(name.rpartition("/")[2]))
        if self._texts.search(name):
            first = min(first, _number_in(self._paths.match(name)))
        return self._rules[first] if first < len(self._rules) else None


def _plain_text(glob: str) -> str:
    """Return a text that every match of the glob holds."""
    return max(re.split(r"[*?]", glob.partition("[")[0]), key=len)


def _first_of(globs_of_rules: list[list[str]]) -> re.Pattern[str]:
    """Return an expression that matches any text.

    The name of its last group has the rule's number, which is one too many if no glob matched.
    """
    expressions = ["|".join(map(translate, globs)) or "(?!)" for globs in globs_of_rules]
    return re.compile("|".join(f"(?:{each})(?P<rule{number}>)" for number, each in enumerate([*expressions, ""])))


def _number_in(match: re.Match[str] | None) -> int:
    assert match and match.lastgroup
    return int(match.lastgroup.removeprefix("rule"))


class Roles:
    """The first rule that matches decides."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self._thresholds = sorted({0, *(rule.min_write_bytes or 0 for rule in rules)})
        self._matchers: dict[int, _Matcher] = {}

    def role_and_engine_of(self, name: str) -> tuple[str, str | None]:
        rule = self._rule_for(name, 0)
        return (rule.role, rule.engine) if rule else (OTHER, None)

    def role_of(self, name: str, write_bytes: float = 0) -> str:
        """The role of a file, or of a write of this size to it."""
        rule = self._rule_for(name, write_bytes)
        return rule.role if rule else OTHER

    def engine_of(self, name: str) -> str | None:
        rule = self._rule_for(name, 0)
        return rule.engine if rule else None

    def of_rows(self) -> Callable[[Row], str]:
        """Return a function that gives a row's role. Rows should be read with Detail.SIZES."""
        role_of = cache(self.role_of)

        def role_of_row(row: Row) -> str:
            if row.direction != "write" or not row.count:
                return role_of(row.filename)
            # Rounding the size down to a rule's threshold keeps the cache small.
            return role_of(row.filename, self._threshold_for(row.bytes // row.count))

        return role_of_row

    def _threshold_for(self, write_bytes: float) -> int:
        return self._thresholds[bisect_right(self._thresholds, write_bytes) - 1]

    def _rule_for(self, name: str, write_bytes: float) -> Rule | None:
        threshold = self._threshold_for(write_bytes)
        if threshold not in self._matchers:
            rules = [rule for rule in self._rules if (rule.min_write_bytes or 0) <= threshold]
            self._matchers[threshold] = _Matcher(rules)
        return self._matchers[threshold].rule_for(name)


def load_roles(path: str | None, notes: Notes | None = None) -> Roles:
    """The rules of `path`, then the user's, the machine's and the built-in ones."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    paths = [path] if path else []
    for usual in (f"{home}/ioprofile/roles.toml", "/etc/ioprofile/roles.toml"):
        if os.path.exists(usual):
            paths.append(usual)
    paths.append(_BUILT_IN)
    return Roles([rule for each in paths for rule in _read_rules(each, notes)])


def _read_rules(path: str, notes: Notes | None) -> list[Rule]:
    settings = read_toml(path, [] if notes is None else notes)
    if settings.keys() - {"rule"} or not isinstance(settings.setdefault("rule", []), list):
        raise InputError(f"{path} may hold only [[rule]] tables", "give each a role and paths")
    return [_rule(entry, f"{path}, rule {number}") for number, entry in enumerate(settings["rule"], 1)]


def _rule(entry: Any, where: str) -> Rule:
    if not isinstance(entry, dict) or entry.keys() - {"role", "engine", "paths", "min_write_bytes"}:
        raise InputError(
            f"{where} is not a table of known keys", "the keys are role, paths, engine and min_write_bytes"
        )
    globs = entry.get("paths")
    if isinstance(globs, str):
        globs = [globs]
    has_globs = isinstance(globs, list) and len(globs) > 0 and all(_is_text(glob) for glob in globs)
    if not (has_globs and _is_text(entry.get("role")) and _is_text(entry.get("engine", OTHER))):
        raise InputError(f"{where} is incomplete", 'give role = "name" and paths = ["glob", ...]')
    min_write_bytes = entry.get("min_write_bytes")
    if min_write_bytes is not None and not (type(min_write_bytes) is int and min_write_bytes > 0):
        raise InputError(f"{where} has a min_write_bytes that is no size", "give a whole number of bytes")
    spelled = [each for glob in globs or () for each in spellings(glob)]
    paths = [glob for glob in spelled if "/" in glob]
    leaves = [glob for glob in spelled if "/" not in glob]
    return Rule(entry["role"], entry.get("engine"), paths, leaves, min_write_bytes)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""
