"""Run a pointwise formula on operands in memory: as one generated Triton kernel, or torch ops."""

from complex_tensor._kernels.pointwise.dispatch import evaluate
from complex_tensor._kernels.pointwise.operands import Formula, Operand, Result
from complex_tensor._kernels.pointwise.sums import evaluate_sums

__all__ = ["Formula", "Operand", "Result", "evaluate", "evaluate_sums"]
