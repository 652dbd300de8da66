"""The recurrence one step at a time, on native tensors."""

import torch


def loop(a, b, dim, initial=None, reverse=False):
    gates, terms = (x.unbind(dim) for x in torch.broadcast_tensors(torch.as_tensor(a), b))
    state, states = 0 if initial is None else initial, []
    for t in range(len(terms))[:: -1 if reverse else 1]:
        state = gates[t] * state + terms[t]
        states.append(state)
    return torch.stack(states[::-1] if reverse else states, dim)


def gates(*shape, dtype=torch.complex128):
    """With moduli near one, so that every step still counts at the end of a long sequence."""
    modulus, phase = torch.rand(2, *shape, dtype=torch.float64)
    return torch.polar(1 - modulus / 500, phase * 6).to(dtype)
