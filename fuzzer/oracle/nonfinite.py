"""Finds the results that follow from a NaN, by replaying with a number in its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fuzzer.oracle.aten import AtenCall, Intercepting, is_ordinary, storage_of, tensors_in

STAND_INS = (1e4, -1e4, 0.0)


class WithoutNaN(Intercepting):
    def __init__(self, stand_in: float) -> None:
        super().__init__()
        self.stand_in = stand_in
        self.met_nonfinite = False

    @contextmanager
    def around(self, tensors: list[Tensor]) -> Iterator[None]:
        self._replace(tensors)
        with self:
            yield

    def intercept(self, call: AtenCall) -> Any:
        returned = call.run()
        if not call.operator.is_view and "empty" not in call.name:
            self._replace(tensors_in([returned]))
        return returned

    def _replace(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if is_ordinary(tensor) and tensor.is_floating_point() and not tensor.isfinite().all():
                self.met_nonfinite = True
                storage_of(tensor).nan_to_num_(self.stand_in, torch.inf, -torch.inf)
