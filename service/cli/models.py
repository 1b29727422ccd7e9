"""Reads the models that a command names: a file, `hf:NAME`, or for `--like` cases and folders."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from importlib.util import decode_source
from pathlib import Path

from fuzzer.hub.subject import PREFIX, hub_subject
from fuzzer.jobs import MAX_CASE_BYTES, Likeness, Target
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


def read_likeness(names: Sequence[str], timeout: float, memory: int) -> Likeness:
    """Run models and cases in a sandbox, and return what they use.

    A file that is named must work. One that a named folder holds is passed over if it does not.
    """
    parts: list[Likeness] = []
    with closing(EagerSandbox(Target("", timeout, memory), lambda: False)) as eager:
        for name in names:
            is_folder = not _is_from_hub(name) and Path(name).is_dir()
            found = _in_folder(Path(name), eager) if is_folder else [_likeness(name, eager)]
            if not found:
                raise InputError(f"The folder {name} holds no model or case that can be used.")
            whole = _joined(found)
            counts = f"{len(whole.ops)} operators in {len(whole.fragments)} fragments"
            err.print(inert(f"{name} uses {counts}."))
            parts.append(whole)
    return _joined(parts)


def _in_folder(folder: Path, eager: EagerSandbox) -> list[Likeness]:
    found = []
    for file in sorted([*folder.rglob("*.json"), *folder.rglob("*.py")]):
        if any(part.startswith(".") for part in file.relative_to(folder).parts):
            continue
        try:
            # Python files that are not models are not run.
            if file.suffix == ".json" or b"def get_inputs" in bytes_of(file):
                found.append(_likeness(str(file), eager))
        except InputError as error:
            err.print(inert(f"Left out: {error}"))
    return found


def _likeness(name: str, eager: EagerSandbox) -> Likeness:
    if name.endswith(".json"):
        task = partial(_in_sandbox, name, bytes_of(Path(name)))
    else:
        task = partial(_in_sandbox, stored_name(name), load_model(name, eager))
    try:
        likeness, left_out = eager.ask(task)
    except InputError as error:
        raise InputError(f"{name} cannot be captured: {str(error).rstrip('.')}.") from None
    if left_out:
        err.print(inert(f"These cannot be fuzzed: {', '.join(left_out)}."))
    return likeness


def _in_sandbox(name: str, source: Subject | bytes) -> tuple[Likeness, list[str]]:
    from fuzzer.like.fragments import like_case, like_model  # which import torch

    return like_case("it", source) if isinstance(source, bytes) else like_model(name, source)


def _joined(parts: Sequence[Likeness]) -> Likeness:
    return Likeness(
        tuple(sorted({op for part in parts for op in part.ops})),
        tuple(sorted({dtype for part in parts for dtype in part.dtypes})),
        tuple(dict.fromkeys(fragment for part in parts for fragment in part.fragments)),
    )


def bytes_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_CASE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error


def stored_name(name: str) -> str:
    """Return the name by which a failure's history refers to the model."""
    return name if _is_from_hub(name) else str(Path(name).resolve())


def _is_from_hub(name: str) -> bool:
    return name.startswith(PREFIX) and not Path(name).is_file()
