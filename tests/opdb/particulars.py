"""Entries whose results native leaves partly undefined, and the exceptions."""

from tests.opdb.checks import Setting
from tests.opdb.compare import Tolerances

NEVER_RUN = {
    "jiterator_": "CUDA only. It launches a kernel on the tensor's address without dispatching, "
    "so no subclass sees the call.",
}
"""By the start of their names."""

_UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}

# A real view of planes cannot have the strides of a view of pairs. And lstsq leaves its solution
# in a larger workspace, whose gaps a copy to planes drops.
_OTHER_STRIDES_IF_PLANAR = ("real", "imag", "view_as_real", "stft", "linalg.lstsq")
# Python code that multiplies by a native `torch.randn`, and interleaved wins in a mix.
_MIX_IN_NATIVE = ("svd_lowrank", "pca_lowrank")
# Their derivatives take differences of nearly equal numbers.
_ILL_CONDITIONED = (*_MIX_IN_NATIVE, "linalg.householder_product", "logcumsumexp")
# Draws depend on the dtype and on tracing; the order of eigenvalues and the rank of a product
# depend on rounding.
_UNSTABLE = (
    *_MIX_IN_NATIVE,
    "linalg.eig",
    "linalg.eigvals",
    "linalg.pinv.singular",
    "normal.in_place",
    "rand_like",
    "randn",
    "randn_like",
    "uniform",
)

_SPARSE = "A wrapper subclass cannot have a sparse layout. Outside strict mode it runs natively."
EXCEPTIONS = {
    "to_sparse": (_SPARSE, ("forward",)),
    "sparse.sampled_addmm": (
        "A wrapper subclass cannot have a sparse layout, so the result is a native tensor.",
        ("forward",),
    ),
    "nn.functional.rms_norm": (
        "On purpose: it is `complex_tensor.diffusion.rms_norm`, which averages the squared "
        "modulus. Native squares z itself there, which gives no norm.",
        ("forward", "gradients", "errors"),
    ),
}
"""The reason, and the columns that have to fail. Further columns do not run for these."""

EXCEPTED_CHECKS = {
    ("svd_lowrank", "cuda"): (
        "On CUDA, one second derivative is off by 1.8e-7, where 1e-7 is allowed. Torch's formula "
        "magnifies rounding there: a last-bit change of the input moves native's by up to 4.5e-7.",
        "gradients",
        "check_gradients order 2 (('complex128[4, 2]', 'complex128[4, 2]'), {'q': 2, 'M': None})",
        r"is off by \S+e-07,.*",
    ),
    ("pca_lowrank", "cuda"): (
        "The same, by 5.2e-7, where native's moves by up to 7.1e-7. Only pytest's share "
        "differentiates that sample twice.",
        "gradients",
        "check_gradients order 2 (('complex128[2, 4, 2]', 'complex128[2, 4, 2]'), "
        "{'q': 2, 'center': True})",
        r"is off by \S+e-07,.*",
    ),
    **{
        (f"aten._foreach_clamp_{side}_.Scalar", device): (
            "On purpose: with gradients off it bounds each part, for `clip_grad_value_`.",
            "direct",
            "check_call inference ((['complex128[3, 2]', 'complex128[4]'], 2.0), {})",
            r"does not raise .*",
        )
        for side in ("min", "max")
        for device in ("cpu", "cuda")
    },
}
"""Single comparisons that have to fail: the reason, the column, the comparison and its message."""

_FUNCTIONAL_EXTENSIONS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d
    cosine_similarity dropout dropout2d dropout3d group_norm huber_loss instance_norm
    interpolate.area interpolate.bicubic interpolate.bilinear interpolate.linear interpolate.nearest
    interpolate.nearest-exact interpolate.trilinear layer_norm local_response_norm max_unpool1d
    max_unpool1d.grad max_unpool2d max_unpool2d.grad max_unpool3d max_unpool3d.grad mse_loss pdist
    scaled_dot_product_attention smooth_l1_loss upsample_bilinear upsample_nearest
    cosine_embedding_loss embedding_bag grid_sample
"""
EXTENSIONS = (
    *(f"nn.functional.{name}" for name in _FUNCTIONAL_EXTENSIONS.split()),
    *("_upsample_bilinear2d_aa", "nanmean", "nansum"),
)
"""Entries that native refuses on some device, and that complex_tensor defines on purpose."""

EXTENSION_OUTCOME = r"does not raise|raises (Type|Value)Error"
"""They compute, or turn down an argument such as a complex grid. Any other error is a fault."""

COMPARED_ELSEWHERE = {
    "tests/distributed": ("c10d.", "_c10d_functional.", "_dtensor."),
    "tests/rules": ("aten._amp_",),
    "tests/core/protocols": (
        "aten.set_.",
        "aten.is_set_to.",
        "aten.is_pinned.",
        "aten._pin_memory.",
        "aten.record_stream.",
    ),
}
"""Rules that need processes, a gradient scaler or raw memory, by the start of their names."""


def setting_for(name, device="cpu"):
    tolerances = Tolerances(1e-7, 2e-3) if name in _ILL_CONDITIONED else Tolerances()
    # The branch of a sum of logarithms depends on the order of the terms. We take that of native
    # on the CPU, and on CUDA native has another.
    any_branch = "logcumsumexp" in name and device != "cpu"
    return Setting(
        values=name not in _UNINITIALISED,
        planar_strides=not name.startswith(_OTHER_STRIDES_IF_PLANAR),
        keeps_layout=name not in _MIX_IN_NATIVE,
        stable_values=name not in _UNSTABLE,
        phases_follow_precision=("svd" in name or name == "linalg.eigh") and device != "cpu",
        keeps_bfloat16=not name.startswith(("masked.", *_MIX_IN_NATIVE)),
        tolerances=tolerances._replace(any_branch=any_branch),
    )


def expected_failures(name):
    """The columns in which the entry cannot agree."""
    return ("refusals",) if name in EXTENSIONS else EXCEPTIONS.get(name, ("", ()))[1]
