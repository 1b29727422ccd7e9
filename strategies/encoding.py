"""Converts a program to and from JSON data.

Decoding validates every field, because the data is untrusted and the decoded program is rendered as
source and executed.
"""

import base64
import json
import math
import zlib
from dataclasses import replace
from typing import Any, TypeVar, get_args

import torch

from strategies.catalogue.declarations import catalogue
from strategies.dtypes import BY_NAME, STORED_BY_NAME, name_of
from strategies.eager.budget import MAX_BYTES
from strategies.errors import InputError
from strategies.program.model import (
    Argument,
    Call,
    Change,
    Leaf,
    Number,
    Program,
    Ref,
    Role,
    Shape,
    Slice,
)
from strategies.program.storage import Storage

MAX_NODES = 4000  # The most calls and leaves in a program, taken together.
MAX_RANK = 8
MAX_NESTING = MAX_RANK  # of tuples in an argument, which may spell out a tensor's values
_MAX_LISTED = 256  # A storage with more values than this is compressed.
_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_NAMED: dict[str, Argument] = {
    "...": Ellipsis,
    **{text: float(text) for text in ("nan", "inf", "-inf")},
    **{f"torch.{name}": getattr(torch, name) for name in (*BY_NAME, *_FORMATS)},
}
_AUTOCAST = {"bfloat16": torch.bfloat16, "float16": torch.float16}
T = TypeVar("T")


def encode(program: Program) -> dict[str, Any]:
    storages = {s: i for i, s in enumerate(dict.fromkeys(leaf.storage for leaf in program.leaves))}
    places = {node.id: i for i, node in enumerate(program.leaves + program.calls + program.numbers)}
    program = program.rewired(lambda ref: Ref(places[ref.id], ref.path))
    return {
        "storages": list(map(_encode_storage, storages)),
        "leaves": [
            {
                "storage": storages[leaf.storage],
                **{key: getattr(leaf, key) for key in ("shape", "strides", "offset", "role")},
                **{key: getattr(leaf, key) for key in ("requires_grad", "dynamic", "format")},
                **({"later": leaf.later} if leaf.later else {}),
            }
            for leaf in program.leaves
        ],
        "calls": [
            {
                "op": call.op,
                "spelling": call.spelling,
                "arguments": {key: _encode_argument(v) for key, v in call.arguments.items()},
                "positional": call.positional,
            }
            for call in program.calls
        ],
        "outputs": list(map(_encode_argument, program.outputs)),
        "tupled": program.tupled,
        **_encode_forms(program),
    }


def _encode_forms(program: Program) -> dict[str, Any]:
    forms = {
        "numbers": [
            {"value": _encode_argument(number.value), "varies": number.varies}
            for number in program.numbers
        ],
        "repeats": program.repeats,
        "autocast": program.autocast and name_of(program.autocast),
        "invalid": program.invalid,
    }
    return {key: value for key, value in forms.items() if value}


def _encode_storage(storage: Storage) -> dict[str, Any]:
    head = {"dtype": name_of(storage.dtype), "size": storage.size}
    pattern = storage.pattern()
    if len(pattern) > _MAX_LISTED or pattern.is_complex():
        return head | {"zlib": base64.b64encode(zlib.compress(storage.data)).decode()}
    # The values are text, because editors and jq round 64-bit integers, and JSON has no NaN.
    number = float if storage.dtype.is_floating_point else int
    return head | {"values": " ".join(str(number(value)) for value in pattern.tolist())}


def _encode_argument(value: Argument) -> Any:
    match value:
        case Ref(id, path):
            return {"ref": [id, *path]}
        case Slice(start, stop, step):
            return {"slice": _encode_argument((start, stop, step))}
        case tuple():
            return list(map(_encode_argument, value))
        case float() if math.isfinite(value):
            # As a JSON number, 2.0 might be rewritten as 2, which would change the call.
            return {"float": repr(value)}
        case int() if abs(value) > 2**53:
            return {"int": str(value)}
        case int() | str() | None:
            return value
    return {"named": "..." if value is Ellipsis else str(value)}


def decode(data: Any) -> Program:
    """Return the program that `data` encodes.

    Raises InputError, KeyError, TypeError or ValueError if the data is not a valid program.
    """
    nodes = len(_as(list, data["leaves"])) + len(_as(list, data["calls"]))
    listed = _as(list, data.get("numbers", []))
    if max(nodes + len(listed), len(_as(list, data["storages"]))) > MAX_NODES:
        raise InputError(f"it has over {MAX_NODES} calls and tensors")
    sizes = (_count(s["size"]) * STORED_BY_NAME[s["dtype"]].itemsize for s in data["storages"])
    if sum(sizes) > MAX_BYTES:
        raise InputError(f"its tensors need over {MAX_BYTES >> 20} MiB")
    storages = [_decode_storage(i, storage) for i, storage in enumerate(data["storages"])]
    leaves = tuple(_decode_leaf(i, leaf, storages) for i, leaf in enumerate(data["leaves"]))
    calls = tuple(_decode_call(i, call) for i, call in enumerate(data["calls"], len(leaves)))
    outputs = tuple(_as(Ref, _decode_argument(output)) for output in _as(list, data["outputs"]))
    return Program(
        leaves,
        calls,
        outputs,
        _as(bool, data["tupled"]),
        numbers=tuple(_decode_number(i, number) for i, number in enumerate(listed, nodes)),
        repeats=_as(bool, data.get("repeats", False)),
        autocast=_AUTOCAST[data["autocast"]] if "autocast" in data else None,
        invalid=_as(str, data["invalid"]) if "invalid" in data else None,
    )


def _decode_number(id: int, data: Any) -> Number:
    value = _decode_argument(data["value"])
    if not isinstance(value, int | float):
        raise TypeError(f"{repr(value)[:40]} is not a number")
    return Number(id, value, _as(bool, data["varies"]))


def _decode_storage(id: int, data: Any) -> Storage:
    dtype, size = STORED_BY_NAME[data["dtype"]], data["size"]
    if "values" in data:
        number = float if dtype.is_floating_point else int
        values = [number(word) for word in _as(str, data["values"]).split()]
        raw = Storage.of(id, torch.tensor(values, dtype=dtype)).data
    else:
        packed = base64.b64decode(_as(str, data["zlib"]), validate=True)
        inflater = zlib.decompressobj()
        raw = inflater.decompress(packed, size * dtype.itemsize + 1)
        if not inflater.eof or (dtype == torch.bool and max(raw, default=0) > 1):
            raise ValueError("the compressed values are damaged")
    count, rest = divmod(len(raw), dtype.itemsize)
    if rest or not min(size, 1) <= count <= size:
        raise ValueError(f"a storage of {size} elements holds {count} values")
    return Storage(id, dtype, size, raw)


def _decode_leaf(id: int, data: Any, storages: list[Storage]) -> Leaf:
    shape, strides, dynamic = (_counts(data[key]) for key in ("shape", "strides", "dynamic"))
    if data["role"] not in get_args(Role):
        raise ValueError(f"{data['role']!r} is not a valid role")
    if math.prod(max(size, 1) for size in shape) > MAX_BYTES // 8:
        raise InputError(f"its tensors need over {MAX_BYTES >> 20} MiB")
    storage, offset = storages[_count(data["storage"])], _count(data["offset"])
    gradient, format = _as(bool, data["requires_grad"]), _optional_int(data["format"])
    role, later = data["role"], Change(data["later"]) if "later" in data else None
    return Leaf(id, storage, shape, strides, offset, role, gradient, dynamic, format, later)


def _decode_call(id: int, data: Any) -> Call:
    op, spelling = _as(str, data["op"]), _as(str, data["spelling"])
    if op not in catalogue() or spelling not in catalogue()[op].every_spelling:
        raise InputError(f"it calls {op[:40]!r} as {spelling[:40]!r}, unknown to this release")
    arguments = {key: _decode_argument(v) for key, v in _as(dict, data["arguments"]).items()}
    if not all(key.isascii() and key.isidentifier() and key[0] != "_" for key in arguments):
        raise ValueError("an argument's name is not a name")
    positional = None if data["positional"] is None else _count(data["positional"])
    return Call(id, op, spelling, arguments, positional)


def _decode_argument(data: Any, depth: int = 0) -> Argument:
    if depth > MAX_NESTING:
        raise InputError(f"an argument is nested over {MAX_NESTING} deep")
    match data:
        case {"ref": list(numbers)}:
            id, *path = _counts(numbers)
            return Ref(id, tuple(path))
        case {"slice": [start, stop, step]}:
            return Slice(_decode_end(start), _decode_end(stop), _optional_int(step))
        case {"float": str(text)}:
            return float(text)
        case {"int": str(text)}:
            return int(text)
        case {"named": str(name)}:
            return _NAMED[name]
        case list():
            return tuple(_decode_argument(item, depth + 1) for item in data)
        case int() | float() | str() | None:
            return data
    raise ValueError(f"{str(data)[:40]} is not a valid argument")


def _decode_end(data: Any) -> int | Ref | None:
    end = _decode_argument(data, MAX_NESTING)
    return end if isinstance(end, Ref) else _optional_int(end)


def _as(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise TypeError(f"{repr(value)[:40]} is not of type {kind.__name__}")
    return value


def _optional_int(value: object) -> int | None:
    return None if value is None else _as(int, value)


def _count(value: object) -> int:
    if not 0 <= (number := _as(int, value)) < 2**40:
        raise ValueError(f"{number} is out of range")
    return number


def _counts(values: object) -> Shape:
    if len(listed := _as(list, values)) > MAX_RANK:
        raise InputError(f"a tensor has over {MAX_RANK} dimensions")
    return tuple(map(_count, listed))


def to_json(program: Program) -> str:
    """Return a program as text, together with its options."""
    return json.dumps([encode(program), program.options])


def from_json(text: str) -> Program:
    data, options = json.loads(text)
    return replace(decode(data), options=tuple((name, value) for name, value in options))
