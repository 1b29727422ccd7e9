"""The geometry of the plot of distinct failures over time. Both axes run from 0 to 100."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_TICKS = 5  # at most, besides zero
_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


@dataclass(frozen=True)
class Line:
    label: str
    total: int
    path: str  # an SVG path, in which y grows downwards


@dataclass(frozen=True)
class Plot:
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, int]]


def staircases(events: Mapping[str, Sequence[float]], seconds: float) -> Plot:
    """Return a plot with a line for each label, which rises by one at each of its sorted times."""
    width = max([1, seconds, *(times[-1] for times in events.values() if times)])
    unit, size = next(
        (unit, size) for unit, size in _UNITS.items() if width >= 3 * size or size == 1
    )
    most = max([1, *map(len, events.values())])
    y_step = _round_step(most)
    height = -(-most // y_step) * y_step

    def path(times: Sequence[float]) -> str:
        steps = (
            f"H{100 * t / width:.2f}V{100 - 100 * n / height:.2f}" for n, t in enumerate(times, 1)
        )
        return f"M0,100{''.join(steps)}H100"

    x_values = range(0, int(width / size) + 1, _round_step(width / size))
    return Plot(
        [Line(label, len(times), path(times)) for label, times in events.items()],
        [(100 * x * size / width, f"{x} {unit}" if x else "0") for x in x_values],
        [(100 - 100 * y / height, y) for y in range(0, height + 1, y_step)],
    )


def _round_step(span: float) -> int:
    steps: list[int] = [digit * 10**power for power in range(12) for digit in (1, 2, 5)]
    return next(step for step in steps if step * _TICKS >= span)
