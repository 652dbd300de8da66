"""Ops with several meanings for complex input. They fail, and the error names our layer."""

from functools import partial
from typing import Any

from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.ops import if_present

_ON_PARTS = "OnParts(module) or nn.OnModulus(module), around the real layer"
_LAYERS = {
    "ReLU, which acts on each part, or nn.ModReLU, nn.ZReLU or nn.Cardioid": "relu relu_",
    "LeakyReLU, which acts on each part": "leaky_relu leaky_relu_",
    "PReLU, which acts on each part": "prelu",
    "ELU, which acts on each part": "elu elu_ celu celu_",
    "GELU, which acts on each part": "gelu",
    "SiLU, which acts on each part": "silu silu_",
    "GLU, which acts on each part": "glu",
    "Softshrink, which shrinks the modulus": "softshrink",
    f"ClampModulus, or nn.{_ON_PARTS}": "clamp clamp_ clamp.Tensor clamp_.Tensor clamp_min "
    "clamp_min_ clamp_min.Tensor clamp_max clamp_max_ clamp_max.Tensor hardtanh hardtanh_",
    "MaxPool1d, MaxPool2d or MaxPool3d, which keep the greatest modulus": "max_pool1d "
    "max_pool2d_with_indices max_pool3d_with_indices fractional_max_pool2d fractional_max_pool3d",
    "AdaptiveMaxPool1d, AdaptiveMaxPool2d or AdaptiveMaxPool3d, which keep the greatest modulus": (
        "adaptive_max_pool2d adaptive_max_pool3d"
    ),
    "BatchNorm1d, BatchNorm2d or BatchNorm3d, which whiten each channel": "batch_norm",
    "Dropout": "alpha_dropout alpha_dropout_ feature_alpha_dropout feature_alpha_dropout_",
    f"MultiheadAttention for attention, or nn.{_ON_PARTS}": "_softmax _log_softmax",
    _ON_PARTS: "mish mish_ hardswish hardswish_ hardsigmoid hardsigmoid_ hardshrink softplus "
    "log_sigmoid threshold threshold_ rrelu rrelu_",
    f"{_ON_PARTS}, such as LPPool2d": "sign",
}
_ADVICE = {
    **{
        f"has several meanings for complex input: use complex_tensor.nn.{layer}": names
        for layer, names in _LAYERS.items()
    },
    "needs real scores: pass z.abs() or z.real": "nll_loss nll_loss_nd",
}


def _naming(name: str, advice: str, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return proceed(*args, **kwargs)
    except RuntimeError as error:
        if "complex" in str(error).lower() and not any(each in str(error) for each in _ADVICE):
            error.args = (f"{name} {advice}. ({error})",)
        raise


for _advice, _names in _ADVICE.items():
    for _op in if_present(*(x if "." in x else f"{x}.default" for x in _names.split())):
        _name = (
            _op.__name__.partition(".")[0]
            .strip("_")
            .removesuffix("_with_indices")
            .removesuffix("_nd")
        )
        intercept(_op)(partial(_naming, _name, _advice))
