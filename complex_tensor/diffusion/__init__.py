"""The functions of diffusion models, for real, native complex and ``ComplexTensor`` inputs."""

from complex_tensor.diffusion.attention import attention
from complex_tensor.diffusion.conditioning import (
    ada_values,
    adaln,
    modulate,
    residual_gate_add,
    rope,
)
from complex_tensor.diffusion.distributions import ComplexNormal
from complex_tensor.diffusion.embeddings import sinusoid, timestep_embedding, timestep_phasor
from complex_tensor.diffusion.norms import (
    group_norm,
    layer_norm,
    layer_norm_modulate,
    layer_norm_modulate_select,
    rms_norm,
)
from complex_tensor.diffusion.sampler import (
    cfg_combine_,
    decode_postprocess,
    euler_step,
    teacher_force_first_frame_,
    unipc_step,
)
from complex_tensor.diffusion.schedulers import ComplexScheduler
from complex_tensor.diffusion.tails import (
    add_bias_pair,
    add_bias_zero_tail,
    extract_tail,
    pack_tail,
)

__all__ = [
    "ComplexNormal",
    "ComplexScheduler",
    "ada_values",
    "adaln",
    "add_bias_pair",
    "add_bias_zero_tail",
    "attention",
    "cfg_combine_",
    "decode_postprocess",
    "euler_step",
    "extract_tail",
    "group_norm",
    "layer_norm",
    "layer_norm_modulate",
    "layer_norm_modulate_select",
    "modulate",
    "pack_tail",
    "residual_gate_add",
    "rms_norm",
    "rope",
    "sinusoid",
    "teacher_force_first_frame_",
    "timestep_embedding",
    "timestep_phasor",
    "unipc_step",
]
