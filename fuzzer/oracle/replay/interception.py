"""Running eager with a handler in place of each ATen operator, or of each torch function."""

from collections.abc import Callable
from typing import Any

from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode

from strategies.eager.dispatch import DispatchMode, lazy_values_resolved
from strategies.semantics.call import AtenCall, described

FunctionHandler = Callable[[Any, str, tuple[Any, ...], dict[str, Any]], Any]
"""Is given a function, its name without underscores at the ends, and its arguments."""


class Intercepting(DispatchMode):
    """While this context is active, `intercept` runs in place of each ATen operator."""

    def intercept(self, call: AtenCall) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        with lazy_values_resolved():
            return self.intercept(AtenCall.bound(described(func), args, kwargs))


class InterceptingFunctions(TorchFunctionMode):
    """While this context is active, a handler runs in place of each outermost torch function."""

    def __init__(self, handler: FunctionHandler) -> None:
        super().__init__()
        self._handler = handler

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self._handler(func, getattr(func, "__name__", "").strip("_"), args, kwargs or {})
