"""The saved form itself. version_1.pt was written by torch 2.11, and must never be rewritten."""

import io
import pickletools
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import complex_tensor
from complex_tensor import ComplexTensor

VERSION_1 = Path(__file__).with_name("version_1.pt")
VALUES = [[1 + 2j, -3.5j, 0.25], [4 - 1j, 5 + 6j, -7 + 0.5j]]


def contents_of_version_1():
    interleaved = ComplexTensor.from_interleaved(torch.tensor(VALUES))
    planar = interleaved.to_planar()
    parameter = nn.Parameter(planar.cast_parts(torch.bfloat16))
    parameter.unit = "volt"
    return {
        "planar": planar,
        "column": planar[:, 1].conj(),
        "interleaved": interleaved,
        "row": interleaved[1],
        "parameter": parameter,
        "half": interleaved.cast_parts(torch.float16),
        "double": interleaved.cast_parts(torch.float64).requires_grad_(),
    }


def test_a_file_of_version_1_loads():
    loaded = torch.load(VERSION_1, weights_only=True)
    kinds = {name: (z.is_planar, z.part_dtype, z.requires_grad) for name, z in loaded.items()}
    assert kinds == {
        "planar": (True, torch.float32, False),
        "column": (True, torch.float32, False),
        "interleaved": (False, torch.float32, False),
        "row": (False, torch.float32, False),
        "parameter": (True, torch.bfloat16, True),
        "half": (False, torch.float16, False),
        "double": (False, torch.float64, True),
    }
    assert all(z.tolist() == VALUES for z in loaded.values() if z.dim() == 2)
    assert isinstance(loaded["parameter"], nn.Parameter) and loaded["parameter"].unit == "volt"
    loaded["planar"].mul_(2)
    loaded["interleaved"].mul_(2)
    assert loaded["column"].tolist() == [7j, 10 - 12j]
    assert loaded["row"].tolist() == [8 - 2j, 10 + 12j, -14 + 1j]


def strings_in(file):
    with zipfile.ZipFile(file) as archive:
        name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        return {x for _, x, _ in pickletools.genops(archive.read(name)) if isinstance(x, str)}


def test_new_files_have_the_names_of_version_1_and_one_public_path():
    file = io.BytesIO()
    torch.save(contents_of_version_1(), file)
    strings = strings_in(file)
    assert strings == strings_in(VERSION_1)
    assert {x for x in strings if "complex" in x.lower()} == {"complex_tensor from_saved"}
    assert "from_saved" in complex_tensor.__all__


class Record:
    """Saves as a call of ``from_saved`` with any arguments."""

    def __init__(self, *args):
        self.args = args

    def __reduce__(self):
        return complex_tensor.from_saved, self.args


def fields(without=None, **changes):
    good = {
        "parts": torch.zeros(2, 3),
        "layout": "planar",
        "conj": False,
        "requires_grad": False,
        "parameter": False,
        "attributes": {},
    }
    return {name: value for name, value in {**good, **changes}.items() if name != without}


def load(*args):
    file = io.BytesIO()
    torch.save(Record(*args), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_the_documented_fields_load():
    assert load(1, fields(parts=torch.tensor([[1.0], [2.0]]), conj=True)).tolist() == [1 - 2j]


def test_a_newer_file_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"format version 2.*up to version 1; upgrade"):
        load(2, "any", "other", "payload")


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((), "format version is None"),
        ((0, fields()), "format version is 0"),
        (("1", fields()), "format version is '1'"),
        ((1,), "no table of fields"),
        ((1, fields(without="conj")), "'conj' is missing"),
        ((1, fields(scale=2)), "unknown field 'scale'"),
        ((1, fields(conj="no")), "'conj' must be a bool, not str"),
        ((1, fields(parts=[1, 2])), "'parts' must be a Tensor, not list"),
        ((1, fields(layout="tiled")), "layout is 'tiled'"),
        ((1, fields(parts=torch.zeros(3, 2))), r"shape \(2, ...\), not \(3, 2\)"),
        ((1, fields(parts=torch.zeros(()))), r"shape \(2, ...\), not \(\)"),
        ((1, fields(parts=torch.zeros(2, 3).long())), "dense and floating"),
        ((1, fields(parts=torch.zeros(2, 3).to_sparse())), "dense and floating"),
        ((1, fields(layout="interleaved")), "are not interleaved"),
        ((1, fields(layout="interleaved", parts=torch.zeros(3)[1:])), "are not interleaved"),
        ((1, fields(parts=torch.zeros(3, 2).t())), "are not planar"),
        ((1, fields(parts=torch.zeros(3).expand(2, 3))), "are not planar"),
        ((1, fields(attributes={"_parts": 1})), "cannot have an attribute '_parts'"),
    ],
)
def test_a_damaged_record_says_what_is_wrong(args, reason):
    with pytest.raises(ValueError, match=f"the saved ComplexTensor is damaged: .*{reason}"):
        load(*args)


def test_a_truncated_file_is_refused():
    with pytest.raises((RuntimeError, OSError)):
        torch.load(io.BytesIO(VERSION_1.read_bytes()[:-200]), weights_only=True)
