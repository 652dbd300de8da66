"""Each scheduler gives on complex samples what it gives on their real pairs."""

import copy
import inspect

import pytest
import torch

from complex_tensor import ComplexTensor
from complex_tensor.diffusion import ComplexScheduler
from tests.helpers import assert_matches, ours, randn

diffusers = pytest.importorskip("diffusers")

SCHEDULERS = {
    "DDPM": {},
    "DDIM": {"thresholding": True},
    "PNDM": {"skip_prk_steps": True},
    "EulerDiscrete": {"prediction_type": "v_prediction"},
    "EulerAncestralDiscrete": {},
    "HeunDiscrete": {},
    "KDPM2AncestralDiscrete": {},
    "LMSDiscrete": {},
    "DPMSolverMultistep": {"algorithm_type": "sde-dpmsolver++"},
    "UniPCMultistep": {},
    "DEISMultistep": {},
    "LCM": {},
    "EDMEuler": {},
    "FlowMatchEulerDiscrete": {},
}


def sampled(scheduler, x):
    scheduler.set_timesteps(4)
    is_random = "generator" in inspect.signature(scheduler.step).parameters
    options = {"generator": torch.Generator().manual_seed(0)} if is_random else {}
    for t in scheduler.timesteps:
        scaled = getattr(scheduler, "scale_model_input", lambda x, t: x)(x, t)
        x = scheduler.step(
            scaled.flip(-2, -3) if not x.is_complex() else scaled.flip(-1, -2), t, x, **options
        ).prev_sample
    return x


@pytest.mark.parametrize("name", SCHEDULERS)
def test_sampling(name, layout):
    scheduler = getattr(diffusers, f"{name}Scheduler")(**SCHEDULERS[name])
    native = randn(2, 1, 3, 2, dtype=torch.complex64)
    result = sampled(copy.deepcopy(ComplexScheduler(scheduler)), ours(native, layout).conj())
    expected = sampled(scheduler, torch.view_as_real(native.conj().resolve_conj()))
    assert result.is_planar == (layout == "planar")
    torch.testing.assert_close(torch.view_as_real(result), expected)


def test_training_targets_keep_the_kind_of_tensor_and_its_gradient(layout):
    scheduler, t = ComplexScheduler(diffusers.DDPMScheduler()), torch.tensor([10, 900])
    native, noise = randn(2, 3, requires_grad=True), randn(2, 3)
    kept, z = scheduler.alphas_cumprod[t, None].double(), ours(native, layout)
    noisy = scheduler.add_noise(z, ours(noise, layout), t)
    assert_matches(noisy, kept.sqrt() * native + (1 - kept).sqrt() * noise)
    assert_matches(torch.autograd.grad(noisy.imag.sum(), z)[0], 1j * kept.sqrt().expand(2, 3))
    assert not isinstance(scheduler.get_velocity(native, noise, t), ComplexTensor)
    narrow = z.cast_parts(torch.bfloat16)
    (previous, _) = scheduler.step(scheduler.randn_like(narrow), 5, narrow, return_dict=False)
    assert previous.part_dtype == torch.bfloat16


def test_the_noise_has_variance_one_in_each_part(layout):
    noise = ComplexScheduler.randn_like(ours(randn(20000), layout))
    torch.testing.assert_close(
        torch.view_as_real(noise).T.cov(), torch.eye(2).double(), atol=0.04, rtol=0
    )


def test_bad_arguments():
    with pytest.raises(TypeError, match="scheduler must be an instance"):
        ComplexScheduler(diffusers.DDPMScheduler)
    with pytest.raises(TypeError, match="noise cannot be a real tensor"):
        ComplexScheduler(diffusers.DDPMScheduler()).add_noise(
            randn(2), torch.randn(2), torch.tensor(1)
        )
