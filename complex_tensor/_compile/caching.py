"""What a compiled graph depends on besides its ops and inputs: the code of our rules."""

import hashlib
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from complex_tensor._compat.graphs import cache_key_of
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.tensor import ComplexTensor

_THIS_PROCESS = uuid.uuid4().hex
_built_in_rules = 0


def note_built_in_rules() -> None:
    """Take the rules registered so far for this package's own."""
    global _built_in_rules
    _built_in_rules = _rule_count()


def _rule_count() -> int:
    """Collectives are left out, since some of ours are registered only when torch imports them."""
    return sum(rule.family != "collective" for rule in rule_table().values())


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def rules_version() -> str:
    """Equal for equal rules. A user's rule may read anything, so it matches no other process."""
    added = _rule_count() - _built_in_rules
    return f"{_source_digest()}-{_THIS_PROCESS}-{added}" if added else _source_digest()


def stable_hash(z: Any) -> str:
    identity = (cache_key_of(z._parts), z._planar, z.is_conj(), z.requires_grad, rules_version())
    return hashlib.sha256(repr(identity).encode()).hexdigest()


ComplexTensor._stable_hash_for_caching = stable_hash  # type: ignore[attr-defined]
