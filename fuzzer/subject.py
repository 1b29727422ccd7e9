"""What is judged: source text that defines `Model` and `get_inputs()`."""

import linecache
import os
import pkgutil
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import StringIO
from pathlib import Path
from types import CodeType, ModuleType

from fuzzer.verdict import Place

Excerpt = Callable[[Collection[Place], Iterable[Place]], "tuple[Subject, list[Place]] | None"]
"""Given the places that are needed and all of a subject's places, returns a much smaller subject
that computes the former, with the place that each of its results stands for. Or else None."""

ValueSet = tuple[bytes, ...]
"""The elements of each input tensor, in order."""

_OURS = ("fuzzer", "strategies", "service", "torchdissent", "__main__")


class Snapshot:
    """A folder for the inputs and weights that all the runs of one subject share.

    It is removed with this object. A pickled or forked copy names the folder but does not own it.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="dissent-values-"))
        weakref.finalize(self, _remove, self.folder, os.getpid())


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Unpacking:
    """Expressions that take apart a model's result `y`, for backends that cannot return it."""

    flat: str = "y"  # only tensors
    plain: str = "y"  # nested as it is, but with a dict in place of each object


@dataclass(frozen=True)
class Subject:
    source: str
    path: str | None = None  # of a user's file, which may import the files beside it
    # The backend's options that this run sets, as sorted pairs of a name and a value.
    options: tuple[tuple[str, bool | int | float | str], ...] = ()
    excerpt: Excerpt | None = None  # lets the oracle replay only what is in doubt
    # A user's file may make other values each time that it runs, so it always gets a snapshot.
    snapshot: Snapshot | None = None
    is_seeded: bool = False  # It makes the same values each time, so its snapshot stays empty.
    is_invalid: bool = False  # Eager rejects it, and so should the backend.
    unpacking: Unpacking | None = None  # set for a user's model, once it has run in eager
    values: ValueSet = ()  # in place of those that its source gives the inputs

    def __post_init__(self) -> None:
        if self.path and not self.snapshot:
            object.__setattr__(self, "snapshot", Snapshot())

    @property
    def text(self) -> str:
        """The source as Python reads it from a file: no byte order mark, and plain newlines."""
        return StringIO(self.source.removeprefix("\ufeff"), newline=None).read()

    @property
    def module_name(self) -> str:
        return f"subject_{zlib.crc32(self.text.encode()):08x}"

    @property
    def filename(self) -> str:
        """The name of its source in a traceback."""
        return self.path or f"<{self.module_name}>"


@contextmanager
def loaded(subject: Subject) -> Iterator[ModuleType]:
    """Run the source as a new module, which leaves no trace once the block ends.

    Meanwhile TorchScript finds its text in `linecache`, and export its module in `sys.modules`.
    """
    text = subject.text
    module = ModuleType(subject.module_name)
    filename = module.__file__ = subject.filename
    with ExitStack() as cleanup:
        sys.modules[module.__name__] = module
        cleanup.callback(sys.modules.pop, module.__name__, None)
        # With no time of modification, linecache never looks for a newer text on disk.
        linecache.cache[filename] = (len(text), None, StringIO(text).readlines(), filename)
        cleanup.callback(linecache.cache.pop, filename, None)
        if subject.path:
            cleanup.enter_context(chdir("."))  # undoes the model's own `os.chdir`
            cleanup.enter_context(_importing_from(Path(subject.path).resolve().parent))
        exec(_compiled(text, filename), vars(module))
        vars(module)["__snapshot__"] = None if subject.is_seeded else subject.snapshot
        yield module


def snapshot_of(module: ModuleType) -> Snapshot | None:
    """The snapshot of a loaded subject. There is none while its source is still running."""
    return vars(module).get("__snapshot__")


@lru_cache(maxsize=2)
def _compiled(text: str, filename: str) -> CodeType:
    return compile(text, filename, "exec", dont_inherit=True)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Import the folder's modules in place of the user's others of those names, for a while.

    A backend's file may have imported its own `utils`, and so may the next subject.
    """
    offered = {module.name for module in pkgutil.iter_modules([str(folder)])}
    taken = {name for name in offered if name in sys.modules and _is_another(name, folder)}
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in taken}
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        added = set(sys.modules) - before
        siblings = {name for name in added if _lies_in(folder, sys.modules[name])}
        for name in added:
            if name.partition(".")[0] in siblings:
                del sys.modules[name]
        sys.modules.update(hidden)
        sys.path.remove(str(folder))


def _is_another(name: str, folder: Path) -> bool:
    """Whether the loaded module of this name is the user's own, and from another folder."""
    parents = [location.resolve().parent for location in _locations(sys.modules[name])]
    is_installed = any(parent.name in ("site-packages", "dist-packages") for parent in parents)
    is_reserved = name in _OURS or name in sys.stdlib_module_names
    return bool(parents) and folder not in parents and not (is_installed or is_reserved)


def _lies_in(folder: Path, module: ModuleType) -> bool:
    return any(location.parent == folder for location in _locations(module))


def _locations(module: ModuleType) -> list[Path]:
    """The file of a module, or the folders of a package."""
    spec = getattr(module, "__spec__", None)
    locations = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return [Path(location) for location in locations if location]
