"""Writes the table of docs/patches.md from the manifest: ``python -m tests.patches.page``."""

from pathlib import Path

import complex_tensor  # noqa: F401
from complex_tensor._compat.patching import MANIFEST

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "patches.md"
MARK = "<!-- The rest is made by `python -m tests.patches.page`. -->\n"


def _versions(patch):
    bounds = (("from", patch.since), ("before", patch.before))
    return ", ".join(f"{word} {at[0]}.{at[1]}" for word, at in bounds if at) or "all"


def _row(patch):
    path, name = patch.test.split("::")
    target = patch.target if " " in patch.target or "`" in patch.target else f"`{patch.target}`"
    reason = patch.reason.replace("``", "`")
    return f"| {target} | {reason} | {_versions(patch)} | [`{name}`](../{path}) |\n"


def current_page():
    text = PAGE.read_text("utf-8").partition(MARK)[0] + MARK
    by_use = sorted(MANIFEST, key=lambda patch: not patch.feature.occasion.startswith("making"))
    for feature in dict.fromkeys(patch.feature for patch in by_use):
        text += f"\n## On first {feature.occasion}\n\n"
        text += "| What changes | Why | Torch | Test |\n|---|---|---|---|\n"
        text += "".join(_row(patch) for patch in MANIFEST if patch.feature is feature)
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
