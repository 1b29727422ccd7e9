"""Finds the results that follow from a NaN, by replaying with a number in its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from typing import Any

import torch
from torch import Tensor

from fuzzer.oracle.replay.interception import Intercepting
from strategies.semantics.call import AtenCall, is_finite, is_ordinary, storage_of, tensors_in
from strategies.semantics.operators import semantics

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
        numbers = (value for value in call.arguments.values() if isinstance(value, float))
        self.met_nonfinite |= not all(map(isfinite, numbers))
        returned = call.run()
        if not call.operator.is_view and not semantics(call.name).uninitialised:
            self._replace(tensors_in([returned]))
        return returned

    def _replace(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if is_ordinary(tensor) and not is_finite(tensor.detach()):
                self.met_nonfinite = True
                storage_of(tensor).nan_to_num_(self.stand_in, torch.inf, -torch.inf)
