"""What is judged: source text that defines `Model` and `get_inputs()`."""

import linecache
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import StringIO
from pathlib import Path
from types import CodeType, ModuleType


@dataclass(frozen=True)
class Subject:
    source: str
    path: str | None = None  # of a user's file, which may import the files beside it
    # The backend's options that this run sets, as sorted pairs of a name and a value.
    options: tuple[tuple[str, bool | int | float | str], ...] = ()

    @property
    def text(self) -> str:
        """The source as Python reads it from a file: no byte order mark, and plain newlines."""
        return StringIO(self.source.removeprefix("\ufeff"), newline=None).read()


@contextmanager
def loaded(subject: Subject) -> Iterator[ModuleType]:
    """Run the source as a new module, which leaves no trace once the block ends.

    Meanwhile TorchScript finds its text in `linecache`, and export its module in `sys.modules`.
    """
    text = subject.text
    module = ModuleType(f"subject_{zlib.crc32(text.encode()):08x}")
    filename = module.__file__ = subject.path or f"<{module.__name__}>"
    with ExitStack() as cleanup:
        sys.modules[module.__name__] = module
        cleanup.callback(sys.modules.pop, module.__name__, None)
        # With no time of modification, linecache never looks for a newer text on disk.
        linecache.cache[filename] = (len(text), None, StringIO(text).readlines(), filename)
        cleanup.callback(linecache.cache.pop, filename, None)
        if subject.path:
            cleanup.enter_context(_importing_from(Path(subject.path).resolve().parent))
        exec(_compiled(text, filename), vars(module))
        yield module


@lru_cache(maxsize=2)
def _compiled(text: str, filename: str) -> CodeType:
    return compile(text, filename, "exec", dont_inherit=True)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Forget the folder's modules afterwards: the next subject may have others of those names."""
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
        sys.path.remove(str(folder))


def _lies_in(folder: Path, module: ModuleType) -> bool:
    spec = getattr(module, "__spec__", None)
    locations = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(location and Path(location).parent == folder for location in locations)
