"""Makes a subject of `hf:NAME`. Only a sandbox imports `transformers`."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from os.path import expanduser
from pathlib import Path

from fuzzer.backends.base import UnavailableError
from fuzzer.sandbox.eager import EagerSandbox
from fuzzer.subject import Snapshot, Subject
from strategies.errors import InputError

PREFIX = "hf:"
_SOURCE = """\
from fuzzer.hub import examples, loading


def Model():
    return loading.model({name!r})


def get_inputs():
    return examples.inputs({name!r})
"""


def hub_subject(text: str, eager: EagerSandbox) -> Subject:
    """Download the model if need be, and return a subject that loads it without the network."""
    name = text.removeprefix(PREFIX).strip()
    if not name:
        raise InputError(f"Name a model or a folder after {PREFIX}, as in {PREFIX}org/model.")
    if not find_spec("transformers"):
        raise UnavailableError(f"{text} needs transformers: pip install 'torchdissent[hub]'")
    if (folder := Path(expanduser(name))).is_dir():  # noqa: PTH111 (Path's own may raise)
        name = str(folder.resolve())
        if not (folder / "config.json").is_file():
            raise InputError(f"{text} does not load: the folder has no config.json.")
    elif name.startswith((".", "/", "~")):
        raise InputError(f"{text} does not load: there is no such folder.")
    local = eager.prepare(partial(_fetch, text, name))
    # A subject may import the files beside it, so it must not lie in the model's own folder.
    snapshot = Snapshot()
    path = str(snapshot.folder / "hub.py")
    return Subject(_SOURCE.format(name=local), path, snapshot=snapshot, is_seeded=True)


def _fetch(text: str, name: str) -> str:
    try:
        return str(import_module("fuzzer.hub.loading").fetch(name))
    except InputError as error:
        raise InputError(f"{text} does not load: {error}") from None
    except Exception as error:
        cause = " ".join(str(error).strip().partition("\n\n")[0].split())
        raise InputError(f"{text} does not load: {type(error).__name__}: {cause}") from None
