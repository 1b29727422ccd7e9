import numpy as np
import torch

from strategies.generate.values import UNBOUNDED, values


def test_some_rows_are_wholly_masked_and_most_are_mixed():
    rng = np.random.default_rng(0)
    rows = torch.cat(
        [values(rng, 40, torch.float32, "nonfinite", UNBOUNDED).view(2, 20) for _ in range(100)]
    )
    assert rows.isneginf().all(1).sum() > 5
    assert (rows.isfinite().any(1) & rows.isnan().any(1)).float().mean() > 0.5
