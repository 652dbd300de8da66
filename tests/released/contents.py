"""What each release's files hold. It uses only names of the first release."""

import torch

from complex_tensor import ComplexTensor, convert, nn

VALUES = torch.tensor([[1 + 2j, 3 - 4j, 0.5j], [-2 + 1j, 0.25, -1.5 - 8j]])


def tensors():
    found = {}
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        z = ComplexTensor.from_interleaved(VALUES).cast_parts(getattr(torch, dtype))
        found |= {f"interleaved {dtype}": z, f"planar {dtype}": z.to_planar()}
    return found


def _z(*shape):
    return torch.randn(shape, dtype=torch.complex64)


def layers():
    """Each layer by name, with native inputs."""
    tokens, cond = _z(2, 3, 4), _z(2, 4)
    found = {
        "Linear": (nn.Linear(4, 2), tokens),
        "LayerNorm": (nn.LayerNorm(4), tokens),
        "LayerNorm whiten": (nn.LayerNorm(4, whiten=True), tokens),
        "RMSNorm": (nn.RMSNorm(4), tokens),
        "GroupNorm": (nn.GroupNorm(1, 3), tokens),
        "ModReLU": (nn.ModReLU(4), tokens),
        "MultiheadAttention": (nn.MultiheadAttention(4, 2, batch_first=True), *[tokens] * 3),
        "RotaryEmbedding": (nn.RotaryEmbedding(4), tokens),
        "TimestepEmbedding": (nn.TimestepEmbedding(4, frequencies=4), torch.rand(2)),
        "AdaLN": (nn.AdaLN(4), tokens, cond),
        "DiTBlock": (nn.DiTBlock(4, 2, mlp_ratio=1), tokens, cond),
        "converted": (convert(torch.nn.Linear(4, 2, dtype=torch.complex64)), tokens),
    }
    for name in ("ReLU", "GELU", "SiLU", "Cardioid", "ZReLU", "Dropout"):
        found[name] = (getattr(nn, name)(), tokens)
    for rank in (1, 2, 3):
        image = _z(4, 2, *[2] * rank)
        found[f"BatchNorm{rank}d"] = (getattr(nn, f"BatchNorm{rank}d")(2), image)
        for name in (f"Conv{rank}d", f"ConvTranspose{rank}d"):
            found[name] = (getattr(nn, name)(2, 1, 2), image)
    return found


def results(layer, inputs):
    """The output in evaluation, then in training with the gradients of the weights, all native."""

    def run(training):
        torch.manual_seed(0)
        given = [ComplexTensor.from_interleaved(x) if x.is_complex() else x for x in inputs]
        output = layer.train(training)(*given)
        return output[0] if isinstance(output, tuple) else output

    found = [run(training=False), run(training=True)]
    if weights := list(layer.parameters()):
        found += torch.autograd.grad((found[1] - 1j).abs().sum(), weights)
    return [x.detach().as_interleaved().clone() if x.is_complex() else x for x in found]
