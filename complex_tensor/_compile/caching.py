"""What a compiled graph depends on besides its ops and inputs: the code of our rules."""

import hashlib
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from complex_tensor._compat.graphs import cache_key_of
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._rules.register import USERS_OPS

_THIS_PROCESS = uuid.uuid4().hex


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def rules_version() -> str:
    """Equal for equal rules. A user's rule may read anything, so it matches no other process."""
    added = len(USERS_OPS)
    return f"{_source_digest()}-{_THIS_PROCESS}-{added}" if added else _source_digest()


def stable_hash(z: Any) -> str:
    identity = (cache_key_of(z._parts), z._planar, z.is_conj(), z.requires_grad, rules_version())
    return hashlib.sha256(repr(identity).encode()).hexdigest()


ComplexTensor._stable_hash_for_caching = stable_hash  # type: ignore[attr-defined]
