"""Generates the source and the weights of a torch module from a Relax module."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any

from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack
from tvm import ir, relax
from tvm_ffi import dtype as DataType

from fuzzer.backends.tvm.relax import versions
from fuzzer.backends.tvm.relax.operators import ASSUMED, OPERATORS

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import Tensor, nn"


@dataclass(frozen=True)
class Translation:
    source: str  # It defines `Model`, and needs only torch.
    weights: Mapping[str, Tensor]  # The state dict of that model.

    def build(self) -> nn.Module:
        namespace: dict[str, Any] = {}
        exec(compile(self.source, "<generated from Relax>", "exec"), namespace)
        model: nn.Module = namespace["Model"]()
        model.load_state_dict(self.weights)
        return model


def translate(module: ir.IRModule) -> Translation:
    """Translate the module's `main`. Raises NotImplementedError for anything unsupported."""
    return _Writer().function(module["main"])


class _Writer:
    def __init__(self) -> None:
        self.names: dict[relax.Expr, str] = {}
        self.weights: dict[str, Tensor] = {}
        self.definitions: dict[str, Callable[..., object]] = {}

    def function(self, main: relax.Function) -> Translation:
        # Weights that were kept as parameters follow the inputs, with their values in an attribute.
        values = main.attrs.get("params", [])
        count = len(main.params) - len(values)
        for var, value in zip(main.params[count:], values, strict=True):
            self.names[var] = self.weight(from_dlpack(value))
        inputs = {var: f"x{i}" for i, var in enumerate(main.params[:count])}
        self.names.update(inputs)

        body = []
        for i, binding in enumerate(b for block in main.body.blocks for b in block.bindings):
            body.append(f"v{i} = {self.text(binding.value)}")
            self.names[binding.var] = f"v{i}"
        body.append(f"return {self.text(main.body.body)}")
        buffers = [
            f"self.{name} = nn.Buffer(torch.empty({tuple(value.shape)}, dtype={value.dtype}))"
            for name, value in self.weights.items()
        ]
        methods = (
            _method("__init__(self)", ["super().__init__()", *buffers]),
            _method(f"forward({', '.join(['self', *inputs.values()])})", body),
        )
        parts = (
            HEADER,
            *(inspect.getsource(function).rstrip() for function in self.definitions.values()),
            "class Model(nn.Module):\n" + "\n\n".join(methods),
        )
        return Translation("\n\n\n".join(parts) + "\n", self.weights)

    def text(self, value: Any) -> str:
        """Return the Python source for an expression of the graph, or for an attribute's value."""
        match value:
            case relax.Var() | versions.Constant() if value in self.names:
                return self.names[value]
            case versions.Constant():
                return self.constant(value)
            case relax.Call() if isinstance(value.op, ir.Op):
                return self.call(value)
            case relax.TupleGetItem():
                return f"{self.text(value.tuple_value)}[{value.index}]"
            case relax.Tuple():
                return self.text(value.fields)
            case relax.ShapeExpr():
                return f"torch.Size({self.text(value.values)})"
            case ir.Array():
                items = [self.text(item) for item in value]
                return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
            case _ if versions.is_scalar(value):
                return self.text(value.value)
            case DataType():
                return f"torch.{value}"
            case float() if not math.isfinite(value):
                return f"float('{value}')"
            case str():
                return repr(str(value))
            case int() | float() | None:
                return repr(value)
        raise NotImplementedError(f"The generator cannot translate a {type(value).__name__}")

    def call(self, call: relax.Call) -> str:
        name = call.op.name.removeprefix("relax.")
        if name not in OPERATORS:
            raise NotImplementedError(f"The generator cannot translate {call.op.name}")
        for key, allowed in ASSUMED.items():
            if (value := getattr(call.attrs, key, allowed[0])) not in allowed:
                raise NotImplementedError(f"The generator cannot translate {name}({key}={value})")

        spelling, args = OPERATORS[name], [self.text(arg) for arg in call.args]
        if isinstance(spelling, str):
            keys = [
                key for _, key, _, _ in Formatter().parse(spelling) if key and key.isidentifier()
            ]
            return spelling.format(*args, **{key: self.field(call, key) for key in keys})
        self.definitions[spelling.__name__] = spelling
        keywords = [
            f"{k}={self.field(call, k)}" for k in inspect.getfullargspec(spelling).kwonlyargs
        ]
        return f"{spelling.__name__}({', '.join(args + keywords)})"

    def field(self, call: relax.Call, key: str) -> str:
        """Return the source for an attribute of the call, or for its result's shape or dtype."""
        result = versions.type_of(call)
        if key not in ("shape", "dtype") or not isinstance(result, versions.TensorType):
            if not hasattr(call.attrs, key):
                raise NotImplementedError(f"In this version of TVM, {call.op.name} has no {key}")
            return self.text(getattr(call.attrs, key))
        if not isinstance(result.shape, relax.ShapeExpr) or versions.dtype_of(result) is None:
            raise NotImplementedError(f"Relax could not infer the type of {call.op.name}")
        return self.text(result.shape.values if key == "shape" else versions.dtype_of(result))

    def constant(self, constant: Any) -> str:
        value = from_dlpack(versions.tensor_of(constant))
        if value.ndim == 0:
            return f"torch.tensor({self.text(value.item())}, dtype={value.dtype})"
        self.names[constant] = self.weight(value)
        return self.names[constant]

    def weight(self, value: Tensor) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = value
        return f"self.{name}"


def _method(signature: str, lines: list[str]) -> str:
    return "\n        ".join([f"    def {signature}:", *lines])
