"""How a change to torch is declared, and put off until it is needed. ``_patches`` has them all."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

Setup = Callable[[], object]

_TORCH = tuple(map(int, torch.__version__.split(".")[:2]))
_lock = threading.RLock()


class Patch(NamedTuple):
    target: str
    reason: str
    feature: "Feature"
    test: str
    """``path::name`` of a test that fails without it."""
    since: tuple[int, int] | None
    before: tuple[int, int] | None


MANIFEST: list[Patch] = []


class Feature:
    """Something a program may do, with the changes to torch that wait for its first time."""

    def __init__(self, occasion: str) -> None:
        self.occasion = occasion
        self.pending: list[tuple[str, Setup]] = []
        self._is_applying = False
        self._failure: Exception | None = None

    def patch(
        self,
        target: str,
        *,
        test: str,
        since: tuple[int, int] | None = None,
        before: tuple[int, int] | None = None,
    ) -> Callable[[Setup], None]:
        """Enter the function that changes ``target`` in the manifest. Its docstring says why."""

        def enter(apply: Setup) -> None:
            reason = " ".join((apply.__doc__ or "").split())
            MANIFEST.append(Patch(target, reason, self, test, since, before))
            if (since or _TORCH) <= _TORCH and (before is None or before > _TORCH):
                self.defer(apply, target)

        return enter

    def defer(self, setup: Setup, target: str = "torch") -> None:
        """Run ``setup`` at the next ``require``. On its own, for what is not a change to torch."""
        self.pending.append((target, setup))

    def require(self) -> None:
        """Apply what is pending. If something cannot be applied, every call raises."""
        if not self.pending:
            return
        with _lock:
            if self._is_applying:
                return
            try:
                self._is_applying = True
                while self.pending and self._failure is None:
                    with _disable_current_modes():
                        self.pending[0][1]()
                    del self.pending[0]
                self._is_applying = False  # also here, since an interrupt can skip a `finally`
            except Exception as error:
                self._failure = error
            finally:
                self._is_applying = False
            if self._failure is not None:
                raise RuntimeError(
                    f"{self.occasion} needs a change to {self.pending[0][0]}, which cannot be made "
                    f"with torch {torch.__version__}: {self._failure}"
                ) from self._failure


TENSORS = Feature("making a ComplexTensor")
ON_A_GPU = Feature("making a ComplexTensor on a GPU, or compiling for one")
PAIRS = Feature("viewing planar or bfloat16 parts as real")
TRACING = Feature("compiling or exporting a ComplexTensor")
INDUCTOR = Feature("compiling a ComplexTensor with Inductor")
FSDP = Feature("sharding a ComplexTensor with FSDP2")
