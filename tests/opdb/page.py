"""Write the generated sections of docs/coverage.md, or with --check, tell if they are current."""

import argparse
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import torch

from complex_tensor import rule_table
from tests.opdb.particulars import EXCEPTED_CHECKS, EXCEPTIONS, NEVER_RUN

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
VERSION = ".".join(torch.__version__.split(".")[:2])


def _names_by_family():
    """In-place and ``out=`` variants that follow from a rule go under the name of that rule."""
    names = defaultdict(set)
    for rule in rule_table().values():
        if rule.derived_from is None:
            names[rule.family].add(str(rule.op.overloadpacket).removeprefix("aten."))
    return names


def _rules():
    lines = [f"On torch {VERSION} the table has {len(rule_table())} overloads, of these ops."]
    for family, names in sorted(_names_by_family().items()):
        listed = ", ".join(f"`{name}`" for name in sorted(names, key=lambda x: (x.strip("_"), x)))
        lines += ["", f"### {family}", "", *textwrap.wrap(listed, 100)]
    return lines


def _exceptions():
    lines = ["| Entry | Differs in | Why |", "|---|---|---|"]
    for name, (reason, columns) in EXCEPTIONS.items():
        lines.append(f"| `{name}` | {', '.join(columns)} | {reason} |")
    for (name, _), (reason, column, *_) in EXCEPTED_CHECKS.items():
        lines.append(f"| `{name}` | one check of {column} | {reason} |")
    lines = list(dict.fromkeys(lines))  # one row for both devices
    return lines + [f"| `{start}*` | not run | {reason} |" for start, reason in NEVER_RUN.items()]


def _section(text, name):
    return re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)


def _with_section(text, name, lines):
    start, end = _section(text, name).span(1)
    return text[:start] + "\n".join(lines) + "\n" + text[end:]


def generated(text):
    return _with_section(_with_section(text, "exceptions", _exceptions()), "rules", _rules())


def is_current(text):
    if f"On torch {VERSION} " in _section(text, "rules")[1]:
        return text == generated(text)
    # Versions differ in their ops. Of those that this one has too, each listed one has a rule.
    listed = set(re.findall(r"`(\w+)`", _section(text, "rules")[1]))
    ruled = set().union(*_names_by_family().values())
    missing = [name for name in listed - ruled if hasattr(torch.ops.aten, name)]
    return not missing and text == _with_section(text, "exceptions", _exceptions())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.opdb.page", description=__doc__)
    parser.add_argument("--check", action="store_true")
    text = PAGE.read_text("utf-8")
    if not parser.parse_args().check:
        PAGE.write_text(generated(text), "utf-8")
    elif not is_current(text):
        sys.exit(f"{PAGE.name} is out of date: run python -m tests.opdb.page")


if __name__ == "__main__":
    main()
