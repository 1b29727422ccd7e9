"""`dissent roundtrip`: print the torch source that a model's Relax graph stands for."""

import sys
import traceback
from contextlib import redirect_stdout
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fuzzer.backends.base import Backend, Inputs, UnavailableError, uncompiled
from fuzzer.subject import Subject, loaded
from service.cli.models import read_file
from service.cli.options import err
from service.cli.verdicts import CANNOT_JUDGE
from service.escaping import inert
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.backends.tvm.relax.generator import Translation


class Importer(StrEnum):
    FX = "fx"
    EXPORT = "export"


def roundtrip(
    file: Annotated[
        Path, Argument(metavar="MODEL.py", help="A file that defines Model and get_inputs().")
    ],
    importer: Annotated[Importer, Option(help="Which of TVM's importers to use.")] = Importer.FX,
    save: Annotated[
        Path | None, Option(metavar="WEIGHTS.pt", help="Write the state dict to this new file.")
    ] = None,
) -> None:
    """Import a model into TVM's Relax, and print that graph as torch source.

    Exits 1 if the importer fails, 2 on bad input, and 125 if the model is declined.
    """
    subject = read_file(file)
    if not find_spec("tvm"):
        raise UnavailableError("TVM is not installed: pip install apache-tvm")

    import torch

    with redirect_stdout(sys.stderr), torch.no_grad():  # the model may print
        translation = _translate(subject, importer)
    if save:
        try:
            with save.open("xb") as stream:
                torch.save(translation.weights, stream)
        except OSError as error:
            raise InputError(f"Cannot write {save}: {error.strerror}.") from error
    print(translation.source, end="")


def _translate(subject: Subject, importer: str) -> "Translation":
    from torch import nn

    from fuzzer.backends.capture import compact, require_capturable
    from fuzzer.backends.tvm.refusals import refuses
    from fuzzer.backends.tvm.relax.generator import translate
    from fuzzer.backends.tvm.relax.importers import to_relax
    from fuzzer.observation.flattening import run_fitted
    from fuzzer.observation.observe import build, unpacking_in_eager
    from fuzzer.oracle.reference import Reference

    def run(model: nn.Module, input_sets: list[Inputs]) -> list["Translation"]:
        require_capturable(model, input_sets, importer)
        return [translate(to_relax(model, [compact(x) for x in input_sets[0]], importer))]

    Reference(subject)  # a model that fails in eager is bad input
    unpacking = unpacking_in_eager(subject)
    with loaded(subject) as module:
        model, (inputs, *_) = build(module)
        try:
            return run_fitted(run, Backend(uncompiled(run)), model, [inputs], unpacking)[0]
        except Exception as error:
            if not refuses(error):
                err.print(traceback.format_exc(), end="")
                raise Exit(1) from error
            err.print(inert(f"unsupported: {str(error) or repr(error)}".splitlines()[0]))
            raise Exit(CANNOT_JUDGE) from error
