"""Which share of the operator database the costly comparisons take.

The share moves on with each version of torch and each change to the set of ops with a rule. It does
not follow the clock or the commit, so CI compares just what the author's own run compared.
``OPDB_TURN`` selects another share, or repeats the one in the header of a pytest run.
"""

import math
import os
import random
import zlib

import torch

from complex_tensor import rule_table


def _turn():
    release = torch.__version__.split(".")[:2]
    return zlib.crc32(" ".join([*release, *sorted(map(str, rule_table()))]).encode()) % 1000


TURN = int(os.environ.get("OPDB_TURN") or _turn())


def share_of(names, share, turn=TURN):
    """Successive turns take successive stretches of one shuffled ring of ``names``."""
    ring = sorted(names, key=lambda name: random.Random(name).random())
    count = math.ceil(share * len(ring))
    return sorted(ring[(turn * count + step) % len(ring)] for step in range(count))
