"""Roles are found by one expression for all rules. It must choose as trying each rule in turn does."""

import random
from fnmatch import fnmatchcase

import pytest

from ioprofile.analysis.roles import OTHER, Roles, Rule

PIECES = ["a", "b", "ab", ".", "(", "|", "/", "/", "*", "*", "?", "[ab]", "[!a]", "[*]", "["]


def text(chance, pieces, most):
    return "".join(chance.choices(pieces, k=chance.randint(1, most)))


@pytest.mark.parametrize("seed", range(20))
def test_the_first_rule_that_matches_decides(seed):
    chance, rules = random.Random(seed), []
    for number in range(12):
        globs = [text(chance, PIECES, 5) for _ in range(chance.randint(1, 3))]
        paths = [chance.choice("*/") + glob for glob in globs if "/" in glob]
        leaves = [glob for glob in globs if "/" not in glob and glob.strip("*?")]
        rules.append(Rule(f"role {number}", None, paths, leaves, chance.choice([None, None, 10, 100])))
    roles, found = Roles(rules), set()
    for _ in range(300):
        name, size = "/" + text(chance, "aab.(|/*[", 5), chance.choice([0, 9, 10, 99, 100])
        matching = (
            rule.role
            for rule in rules
            if size >= (rule.min_write_bytes or 0)
            and (
                any(fnmatchcase(name, glob) for glob in rule.paths)
                or any(fnmatchcase(name.rpartition("/")[2], glob) for glob in rule.leaves)
            )
        )
        expected = next(matching, OTHER)
        assert roles.role_of(name, size) == expected
        found.add(expected)
    assert len(found) > 1
