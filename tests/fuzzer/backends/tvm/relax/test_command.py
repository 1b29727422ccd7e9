"""`dissent roundtrip`."""

import pytest
import torch
from typer.testing import CliRunner

from service.cli.app import app_for
from strategies.errors import InputError

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        print("building")
        self.w = torch.nn.Parameter(torch.arange(3.0))

    def forward(self, x):
        return {}

def get_inputs():
    return {}
"""


def roundtrip(folder, result, *options, inputs="[torch.ones(3)]"):
    (folder / "model.py").write_text(MODEL.format(result, inputs))
    return CliRunner().invoke(
        app_for([]), ["roundtrip", str(folder / "model.py"), *map(str, options)]
    )


@pytest.mark.parametrize("importer", ["fx", "export"])
@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [("[torch.ones(3)]", "(x - self.w,)"), ("dict(x=torch.ones(3))", "dict(y=x - self.w)")],
)
def test_the_printed_source_and_its_weights_make_the_model(tmp_path, importer, inputs, outputs):
    saved = tmp_path / "weights.pt"
    result = roundtrip(tmp_path, outputs, "--importer", importer, "--save", saved, inputs=inputs)
    generated = {}
    exec(result.stdout, generated)
    model = generated["Model"]()
    model.load_state_dict(torch.load(saved))
    assert model(torch.tensor([5.0, 5.0, 5.0]))[0].tolist() == [5, 4, 3]


def test_a_declined_model_gets_one_line(tmp_path):
    result = roundtrip(tmp_path, "x.lgamma()")
    assert (result.exit_code, result.stdout) == (125, "")
    assert result.stderr.splitlines()[-1] == "unsupported: Unsupported function target lgamma"


def test_a_model_that_fails_in_eager_is_bad_input(tmp_path):
    error = roundtrip(tmp_path, "x.view(7)").exception
    assert isinstance(error, InputError)
    assert "fails in eager" in str(error)


def test_saving_overwrites_nothing(tmp_path):
    error = roundtrip(tmp_path, "-x", "--save", tmp_path / "model.py").exception
    assert isinstance(error, InputError)
    assert "class Model" in (tmp_path / "model.py").read_text()
