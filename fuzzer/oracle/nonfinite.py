"""Finds the results that follow from a NaN, by replaying with a number in its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from fuzzer.oracle.call import Call, is_ordinary, storage_of, tensors_in

STAND_INS = (1e4, -1e4, 0.0)


class WithoutNaN(TorchDispatchMode):
    def __init__(self, stand_in: float) -> None:
        super().__init__()
        self.stand_in = stand_in
        self.met_nonfinite = False

    @contextmanager
    def around(self, tensors: list[Tensor]) -> Iterator[None]:
        self._replace(tensors)
        with self:
            yield

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        call = Call.of(func, args, kwargs or {})
        returned = call.run()
        if "empty" not in call.name:
            self._replace(tensors_in([returned]))
        return returned

    def _replace(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if is_ordinary(tensor) and tensor.is_floating_point() and not tensor.isfinite().all():
                self.met_nonfinite = True
                storage_of(tensor).nan_to_num_(self.stand_in, torch.inf, -torch.inf)
