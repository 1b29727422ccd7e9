"""Reads the model that a command names: a file, or `hf:NAME`."""

from contextlib import closing
from functools import partial
from importlib.util import decode_source
from pathlib import Path

from fuzzer.hub.subject import PREFIX, hub_subject
from fuzzer.jobs import Likeness, Target
from fuzzer.sandbox.eager import EagerSandbox
from fuzzer.subject import Subject
from service.cli.options import err
from service.escaping import inert
from strategies.errors import InputError


def read_file(file: Path) -> Subject:
    try:
        return Subject(decode_source(file.read_bytes()), str(file.resolve()))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{file} is not Python source in UTF-8.") from error


def load_model(name: str, eager: EagerSandbox) -> Subject:
    """Load a model and run it in the sandbox. What it prints goes to standard error."""
    if _is_from_hub(name):
        err.print(inert(f"Loading {name}."), style="dim")
        subject = hub_subject(name, eager)
    else:
        subject = read_file(Path(name))
    try:
        eager.hold(subject)
    except InputError as error:
        raise InputError(str(error).replace(subject.path or name, name, 1)) from None
    finally:
        err.print(eager.output, end="" if eager.output[-1:] in "\n" else "\n")
    return subject


def read_likeness(name: str, timeout: float, memory: int) -> Likeness:
    """Run a model in a sandbox, and return what it uses."""
    with closing(EagerSandbox(Target("", timeout, memory), lambda: False)) as eager:
        subject = load_model(name, eager)
        try:
            likeness, left_out = eager.ask(partial(_likeness_of, stored_name(name), subject))
        except InputError as error:
            raise InputError(f"{name} cannot be captured: {error}.") from None
    counts = f"{len(likeness.ops)} operators in {len(likeness.fragments)} fragments"
    err.print(inert(f"{name} uses {counts}."))
    if left_out:
        err.print(inert(f"These cannot be fuzzed: {', '.join(left_out)}."))
    return likeness


def _likeness_of(name: str, subject: Subject) -> tuple[Likeness, list[str]]:
    from fuzzer.like.fragments import likeness_of  # which imports torch

    return likeness_of(name, subject)


def stored_name(name: str) -> str:
    """Return the name by which a failure's history refers to the model."""
    return name if _is_from_hub(name) else str(Path(name).resolve())


def _is_from_hub(name: str) -> bool:
    return name.startswith(PREFIX) and not Path(name).is_file()
