"""Each way to reach the op, as a function of matrices (2, 3, n, n) and sides (2, 3, n, 2)."""

import torch
from torch import linalg


def definite(a):
    return a @ a.mH + torch.eye(a.shape[-1], device=a.device)


def leaves(results):
    return [results] if isinstance(results, torch.Tensor) else list(results)


def factors(a):
    """What a solve keeps for its derivative: the factors, the pivots and ``info``."""
    return torch.ops.aten._linalg_solve_ex(a, a)[1:]


def _lu_solve(a, b, **options):
    pivots = torch.full(a.shape[:-1], a.shape[-1], dtype=torch.int32, device=a.device)
    return linalg.lu_solve(a, pivots, b, **options)


CALLS = {
    "solve": linalg.solve,
    "solve_ex, right": lambda a, b: linalg.solve_ex(a, b.mH, left=False),
    "solve, vectors": lambda a, b: linalg.solve(a.mH, b[..., 0]),
    "solve, one vector": lambda a, b: linalg.solve(a, b[0, 0, :, 0]),
    "solve_ex, broadcast": lambda a, b: linalg.solve_ex(a[:, :1], b[0]),
    "solve, many sides": lambda a, b: linalg.solve(a[0, 0], b.view(-1, 12)[:, 1:]),
    "inv_ex": lambda a, b: linalg.inv_ex(a),
    "det": lambda a, b: linalg.det(a),
    "slogdet": lambda a, b: linalg.slogdet(a.conj()),
    "lu_solve": _lu_solve,
    "lu_solve, right adjoint": lambda a, b: _lu_solve(a, b.mT, left=False, adjoint=True),
    "cholesky": lambda a, b: linalg.cholesky(definite(a)),
    "cholesky_ex, upper": lambda a, b: linalg.cholesky_ex(definite(a), upper=True),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a.tril()),
    "cholesky_solve, upper": lambda a, b: torch.cholesky_solve(b[0], a.triu(), upper=True),
    "triangular": lambda a, b: linalg.solve_triangular(a.mH, b, upper=True),
    "triangular, right unit": lambda a, b: linalg.solve_triangular(
        a, b.mT, upper=True, left=False, unitriangular=True
    ),
}
