"""The norms' launches on operands in memory, with results of the dtype of the first."""

from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._ops.norms import groups, rows
from complex_tensor._ops.norms.plan import execute


def rows_forward(operands, dims, centre, eps):
    return execute(rows.plan_forward, operands, dims, centre, eps, memory(operands[0]).dtype)[0]


def rows_backward(grad, operands, *settings):
    return execute(rows.plan_backward, (grad, *operands), *settings)


def select(x, index, mods, others, eps, dtypes):
    return execute(rows.plan_select, (x, index, *mods, *others), eps, dtypes)


def groups_forward(operands, count, eps):
    return execute(groups.plan_forward, operands, count, eps, memory(operands[0]).dtype)


def groups_backward(grad, operands, statistics, needed):
    return execute(groups.plan_backward, (grad, *operands, statistics), needed)
