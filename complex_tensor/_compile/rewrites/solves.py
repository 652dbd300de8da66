"""Small solves run on our kernel, and nothing waits for the device to look at their ``info``."""

from functools import partial
from typing import Any

import torch
from torch.fx import Graph

from complex_tensor._compat.effects import drop_call
from complex_tensor._compat.graphs import value_of
from complex_tensor._compile.editing import replace
from complex_tensor._ops.solve.calls import CALLS as SMALL_CALLS
from complex_tensor._ops.solve.calls import FACTORS, small_call

IN_EXPORT = True

_CHECK = torch.ops.aten._linalg_check_errors.default


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.op != "call_function" or node.target not in SMALL_CALLS:
            continue
        with value_of(node.args[0]).fake_mode:
            call = small_call(node.target, *value_of(node.args), **node.kwargs)
        if call is None:
            continue
        names = call.op.wanted
        results = {names[user.args[1]]: user for user in node.users} if len(names) > 1 else {}
        readers = list(results["info"].users) if "info" in results else []
        lean = results.keys().isdisjoint(FACTORS)
        if replace(node, partial(_run, node, lean), *node.args):
            for reader in readers:
                drop_call(reader, _CHECK)


def _run(node: Any, without_factors: bool, *args: Any) -> Any:
    call = SMALL_CALLS[node.target](*args, **node.kwargs)
    assert call is not None
    return call.run(without_factors)
