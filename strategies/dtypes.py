"""The dtypes that programs use, in groups. Each group lists its simplest dtype first."""

import torch

Dtypes = tuple[torch.dtype, ...]

WIDE_FLOATS: Dtypes = (torch.float32, torch.float64)
FLOATS: Dtypes = (*WIDE_FLOATS, torch.float16, torch.bfloat16)
INTEGERS: Dtypes = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
BOOL: Dtypes = (torch.bool,)
NUMBERS: Dtypes = FLOATS + INTEGERS
EXACT: Dtypes = INTEGERS + BOOL
ALL: Dtypes = NUMBERS + BOOL
# Only the operators of the feature "complex" start a program in these.
COMPLEX: Dtypes = (torch.complex64, torch.complex128)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


BY_NAME = {name_of(dtype): dtype for dtype in ALL}
STORED_BY_NAME = {name_of(dtype): dtype for dtype in ALL + COMPLEX}
