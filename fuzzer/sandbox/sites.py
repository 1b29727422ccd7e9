"""Where an exception was raised, in a form that is the same for one bug and differs between two.

A site holds nothing that changes with the program or the machine: no line, path, size or name of a
value. Errors of native code all surface in one Python frame, so they add a stem of their message.
"""

import dis
import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import CodeType, TracebackType

from fuzzer.sandbox.mlir import failed_pass
from fuzzer.sandbox.stacks import without_types
from fuzzer.tracing import function_name, is_rebuilt, package_path
from fuzzer.verdict import Frame

_NATIVE_FILE = r"\.(?:c|cc|cpp|cu|cuh|h|hpp|mm)"
_NATIVE_PATH = re.compile(f"{_NATIVE_FILE}$")
_NATIVE_PLACE = re.compile(rf"([\w-]+{_NATIVE_FILE})\"?:(\d+)")
_DIAGNOSTIC = re.compile(r"\d: (?:fatal )?error: .*")
_CONVERTER_ERROR = re.compile(r"(?s)Exception happened during conversion .*?\n(.*?)(\n-- |\n\n|$)")
# After a `with` block, Dynamo raises an error of its fake tensors anew, and only quotes it.
_FAKE_TENSOR_ERROR = re.compile(r"^raised exception .*: got \w+\(\\?['\"](.*?)['\"\\)]*$")
# These files raise or dispatch on behalf of their callers, so they say nothing about a bug.
_FORWARDERS = (
    "fuzzer/backends/speedups.py",
    "torch/__init__.py",
    "torch/_dynamo/exc.py",
    "torch/_ops.py",
    "function.pxi",
    "tvm/_ffi/base.py",
    "tvm/_ffi/_ctypes/packed_func.py",
    "packed_func.pxi",
    "iree/compiler/tools/binaries.py",
    "iree/compiler/tools/core.py",
)
# Dynamo raises these in place of an error of the code that it traces, often `from None`. The first
# unwinds its interpreter, and the second reaches the user.
_STAND_INS = ("ObservedException", "TorchRuntimeError")
_SUBJECT = re.compile(r"subject_[0-9a-f]{8}$")
_DTYPE = re.compile(r"(?i)bool(ean)?|byte|char|short|int|long|half|float|double")
_MAX_FRAMES = 24
_STEM_WORDS = 20
_LINE = 300  # characters


def explanation(error: BaseException) -> str:
    """Return the type and the message of the root cause, on one line."""
    root = _root_cause(error)
    line = " ".join(f"{type(root).__name__}: {_gist(str(root))}".split()).rstrip(": ")
    return shortened(line, _LINE)


def full_message(error: BaseException) -> str:
    """Return the whole message of the root cause, which often goes on to give advice."""
    return str(_root_cause(error)).strip()


def shortened(text: str, limit: int, gap: str = " … ") -> str:
    """Return the start and the end of a long text, cut between words if it has several."""
    if len(text) <= limit:
        return text
    half = (limit - len(gap)) // 2
    start, end = text[: half + 1], text[-half - 1 :]
    start = start.rstrip() if start[-1].isspace() else start.rsplit(maxsplit=1)[0]
    end = end.lstrip() if end[0].isspace() else end.split(maxsplit=1)[-1]
    return f"{start[:half]}{gap}{end[-half:]}"


def site(error: BaseException) -> str:
    root = _root_cause(error)
    name, message = type(root).__name__, str(root)
    if failed := failed_pass(message):
        return f"{name} at {failed.file}:{failed.function}: {_stem(message)}"
    entry = next((entry for entry in _deepest_first(root) if _is_meaningful(entry)), None)
    if entry is None:
        return f"{name}: {_stem(message)}"
    where = f"{name} at {_file(entry)}:{_name(entry.tb_frame.f_code)}"
    # Python's own errors quote the program's names and values, and their frame says enough.
    is_pythons = isinstance(root, LookupError | AttributeError | NameError)
    if (is_pythons or _raises_itself(entry)) and not _DIAGNOSTIC.search(message):
        return where
    return f"{where}: {_stem(message)}".rstrip(": ")


def frames(error: BaseException) -> tuple[Frame, ...]:
    """Return the frames through which the root cause was raised, the deepest first.

    Our own frames are left out, since they tell a backend's maintainer nothing.
    """
    root = _root_cause(error)
    entries = (e for e in _deepest_first(root) if _is_meaningful(e) and _package(e) != "fuzzer")
    found = tuple(map(_frame, islice(entries, _MAX_FRAMES)))
    has_native = any(_NATIVE_PATH.search(frame.file) for frame in found)
    named = None if has_native else failed_pass(str(root)) or _failed_check(str(root))
    return (named, *found) if named else found


def _failed_check(message: str) -> Frame | None:
    """Return the line of C++ that a message names. Most native code leaves no frames."""
    places = _NATIVE_PLACE.findall(_gist(message))
    return Frame(places[-1][0], int(places[-1][1]), "") if places else None


def _frame(entry: TracebackType) -> Frame:
    code = entry.tb_frame.f_code
    name = _name(code) if is_rebuilt(code) else function_name(code.co_qualname)
    return Frame(package_path(code.co_filename), entry.tb_lineno, name)


def _name(code: CodeType) -> str:
    """Return a function's name. TVM puts C++ frames into a traceback, under their signatures."""
    return without_types(code.co_name) if _NATIVE_PATH.search(code.co_filename) else code.co_name


def causes(error: BaseException) -> list[BaseException]:
    """Return an exception and the chain of its causes, the root cause last."""
    chain: list[BaseException] = []
    while not any(error is each for each in chain):
        chain.append(error)
        # Dynamo and Inductor cut the chain, and keep the cause in an attribute.
        cause = error.__cause__ or getattr(error, "inner_exception", None)
        if not cause and _stands_for_its_context(error):
            cause = error.__context__
        # A failed command says only that; the error around it has the compiler's output.
        if isinstance(cause, BaseException) and type(cause) is not subprocess.CalledProcessError:
            error = cause
    return chain


def _stands_for_its_context(error: BaseException) -> bool:
    """Return whether an error only passes on the one that was being handled when it was raised."""
    said = str(error.__context__ or "")
    is_stand_in = any(base.__name__ in _STAND_INS for base in type(error).__mro__)
    return is_stand_in or bool(said and str(error).startswith(said))


def _root_cause(error: BaseException) -> BaseException:
    return causes(error)[-1]


def _deepest_first(error: BaseException) -> Iterator[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return reversed(entries)


def _is_meaningful(entry: TracebackType) -> bool:
    path, package = entry.tb_frame.f_code.co_filename, _package(entry)
    # A backend loads the files that it generates without importing them, so they have no spec.
    module = entry.tb_frame.f_globals
    is_loaded = "__file__" in module and module.get("__spec__") is None
    is_generated = path.startswith("<") or ".py:" in path or is_loaded or _SUBJECT.match(package)
    return not (is_generated or package in sys.stdlib_module_names or path.endswith(_FORWARDERS))


def _package(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]


def _file(entry: TracebackType) -> str:
    """Return the path from the top of its package."""
    path = Path(entry.tb_frame.f_code.co_filename)
    package = entry.tb_frame.f_globals.get("__package__") if path.suffix == ".py" else None
    return "/".join([*package.split("."), path.name]) if package else path.name


def _raises_itself(entry: TracebackType) -> bool:
    code = entry.tb_frame.f_code
    if _NATIVE_PATH.search(code.co_filename):
        return True
    return entry.tb_next is None and dis.opname[code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _gist(message: str) -> str:
    """Return what names the cause: a compiler's first error, a traceback's end, or the start.

    OpenVINO starts with a line for each layer that passed the exception on, and reports the errors
    of its converters in a list.
    """
    if converter := _CONVERTER_ERROR.search(message):
        return converter[1]
    if quoted := _FAKE_TENSOR_ERROR.search(message):
        return quoted[1]
    if diagnostic := _DIAGNOSTIC.search(message):
        return diagnostic[0][3:]
    if "\nStack dump:" in message:  # LLVM has crashed
        cause = re.search(r"Assertion .* failed|LLVM ERROR: .*", message)
        return cause[0] if cause else "Stack dump: … (crashed)"
    if re.search(r"Traceback.*most recent call last", message):  # TorchScript quotes one
        return message.strip().splitlines()[-1]
    paragraph = message.strip()[:4000].partition("\n\n")[0]
    return re.sub(r"^(Exception from \S+\n)+(?=.*:\d+)", "", paragraph)


def _stem(message: str) -> str:
    """Return the native file that a message names, and its words without the values."""
    text = _gist(message)
    files = [file for file, _ in _NATIVE_PLACE.findall(text)[-1:]]
    text = re.sub(r"\(([A-Z]\w+)\)", r" \1 ", text)  # onnxruntime's name for the operator
    text = re.sub(r"(?<!\w)'[^']*'|\"[^\"]*\"|`[^`]*`|‘[^’]*’", " ", text)  # noqa: RUF001
    text = re.sub(r", which [^,]*,", " ", text)  # Such an aside describes a value.
    for _ in range(4):  # brackets nest
        text = re.sub(r"\([^()]*\)|\[[^][]*\]|\{[^{}]*\}", " ", text)
    words = [word.strip(".,:;!?") for word in text.split()]
    words = [word for word in words if word.isalpha() and word[1:] and not _DTYPE.fullmatch(word)]
    # A message may repeat a clause for each dimension that is wrong.
    words = re.sub(r"\b((?:\w+ ){3,6}?)\1+", r"\1", " ".join(words) + " ").split()
    return " ".join([*files, *words[:_STEM_WORDS]])
