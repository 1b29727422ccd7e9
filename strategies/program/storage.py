"""The memory that holds the values of a leaf."""

from dataclasses import dataclass, field

import torch


@dataclass(frozen=True)
class Storage:
    """A flat array of `size` elements. If `data` holds fewer, they repeat to fill it."""

    id: int
    dtype: torch.dtype
    size: int
    data: bytes = field(repr=False)

    @classmethod
    def of(cls, id: int, values: torch.Tensor, size: int | None = None) -> "Storage":
        flat = torch.empty(values.numel(), dtype=values.dtype)
        flat.copy_(values.detach().reshape(-1))
        data = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
        return cls(id, values.dtype, len(flat) if size is None else size, data)

    @classmethod
    def under(cls, id: int, tensor: torch.Tensor) -> "Storage":
        """Return a copy of the whole storage that the tensor views."""
        return cls.of(id, torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()))

    def holding(self, pattern: torch.Tensor) -> "Storage":
        """Return a storage with the same id and size, which these values repeat to fill."""
        return Storage.of(self.id, pattern, self.size)

    def pattern(self) -> torch.Tensor:
        if not self.data:
            return torch.empty(0, dtype=self.dtype)
        return torch.frombuffer(bytearray(self.data), dtype=self.dtype).clone()

    def tensor(self) -> torch.Tensor:
        pattern = self.pattern()
        if len(pattern) == self.size:
            return pattern
        return pattern.repeat(-(-self.size // len(pattern)))[: self.size].clone()
