"""Finds which of the parts that we add to a backend work on this build of it.

Speed-ups, stages and tracing all rest on a backend's internals, which change between versions. So
each is tried on a canary before its first use. One that fails is named and left out, and is never
taken for a bug of the backend.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from glob import escape
from pathlib import Path

from fuzzer.backends.base import Stage
from fuzzer.sandbox.messages import Request, Watch

Canary = Callable[[Request], str | None]
"""Runs trivial programs as a request says. Returns why none passes, or None if one does."""


class Preflight:
    def __init__(self, canary: Canary, search_path: Sequence[str]) -> None:
        self.left_out: dict[str, str] = {}  # why each part does not work, by its name
        self._canary, self._search_path = canary, search_path
        self._tried: set[str] = set()

    def speedups(self, request: Request) -> tuple[str, ...]:
        """Return those of the request's speed-ups that work."""
        parts = {name: f"the speed-up {name}" for name in request.speedups}
        if not self._tried.issuperset(parts.values()):
            self._tried.update(parts.values())
            if self._canary(request) and not self._canary(replace(request, speedups=())):
                sound: tuple[str, ...] = ()
                for name, part in parts.items():
                    if problem := self._canary(replace(request, speedups=(*sound, name))):
                        self.left_out[part] = problem
                    else:
                        sound += (name,)
        return tuple(name for name, part in parts.items() if part not in self.left_out)

    def stage(self, stage: Stage, request: Request, is_last: bool) -> Stage:
        """Return a stage without what no longer works of it. `request` stops after that stage."""
        name = f"the stage {stage.name}".strip()
        if not (is_last or self._works(name, request)):
            return replace(stage, is_broken=True, watch_rewrites=None)
        sources = tuple(self._existing(stage.sources))
        if sources and not self._works(
            f"tracing {name}", replace(request, watch=Watch(sources=sources))
        ):
            sources = ()
        watched = replace(request, watch=Watch(rewrites=True))
        if stage.watch_rewrites and not self._works(f"listing the rewrites of {name}", watched):
            stage = replace(stage, watch_rewrites=None)
        return replace(stage, sources=sources)

    def probes(self, request: Request) -> bool:
        """Return whether the request's probes work."""
        return self._works("its coverage of source lines", request)

    def _works(self, part: str, request: Request) -> bool:
        if part not in self._tried:
            if problem := self._canary(request):
                self.left_out[part] = problem
            self._tried.add(part)
        return part not in self.left_out

    def _existing(self, prefixes: Iterable[str]) -> Iterable[str]:
        for prefix in prefixes:
            if any(any(Path(root).glob(f"{escape(prefix)}*")) for root in self._search_path):
                yield prefix
            else:
                self.left_out[f"the source path {prefix}"] = "there is no such file"
