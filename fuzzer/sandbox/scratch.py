"""A sandbox's folder for temporary files and compiler caches."""

import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SNAPSHOTS_KEPT = 8
_SMALLEST_SNAPSHOT = 1 << 20  # a smaller set-up is quick to make again
_LARGEST_SNAPSHOT = 1 << 30


class Scratch:
    def __init__(self) -> None:
        # The keeper creates the folder, so it never exists without a process that will remove it.
        self.path = Path(tempfile.gettempdir(), f"dissent-{secrets.token_hex(6)}")
        self._kept: dict[str, int] = {}
        self._restored: set[str] = set()

    @property
    def environment(self) -> dict[str, str]:
        return {
            "TMPDIR": str(self.path),
            "TORCHINDUCTOR_CACHE_DIR": str(self.path / "inductor"),
            "TRITON_CACHE_DIR": str(self.path / "triton"),
        }

    def keep(self) -> None:
        """Mark the present files as the backend's set-up, which no sweep removes."""
        self._kept = dict(self._entries())

    def growth(self) -> int:
        """Return the bytes written since `keep`."""
        return sum(size for _, size in self._entries()) - sum(self._kept.values())

    def sweep(self) -> None:
        """Remove what runs have left. A compiler that was killed may have left half a file."""
        for path in (Path(name) for name, _ in self._entries() if name not in self._kept):
            with suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    path.rmdir()
                else:
                    path.unlink()

    def restore(self, build: str) -> None:
        """Bring in what `save` kept for this build. Without it a start is only slower."""
        try:
            os.utime(_snapshot(build))
            shutil.copytree(_snapshot(build), self.path, dirs_exist_ok=True)
        except OSError:
            self.sweep()
        self.keep()
        self._restored = set(self._kept)

    def save(self, build: str) -> None:
        """Store the set-up made since `restore`, such as a precompiled header, for later sandboxes.

        Call it after the canary and before any subject, so that it holds no kernel of a case.
        """
        snapshot = _snapshot(build)
        size = sum(size for path, size in self._kept.items() if path not in self._restored)
        if snapshot.exists() or not _SMALLEST_SNAPSHOT <= size <= _LARGEST_SNAPSHOT:
            return
        # A snapshot comes and goes by renaming, so other sandboxes see all of it or nothing.
        draft = snapshot.with_name(self.path.name)
        with suppress(OSError):
            shutil.copytree(self.path, draft, copy_function=self._copy_if_new)
            os.utime(draft)
            draft.rename(snapshot)
            by_age = sorted(snapshot.parent.iterdir(), key=lambda path: path.stat().st_mtime)
            for old in by_age[:-_SNAPSHOTS_KEPT]:
                shutil.rmtree(old.rename(draft))
        shutil.rmtree(draft, ignore_errors=True)

    def _copy_if_new(self, source: str, destination: str) -> None:
        if source not in self._restored:
            shutil.copy2(source, destination)

    def _entries(self) -> Iterator[tuple[str, int]]:
        """Yield each path with its size, and a folder after what it holds."""
        for folder, folders, files in os.walk(self.path, topdown=False):
            for name in files + folders:
                with suppress(OSError):
                    path = f"{folder}/{name}"
                    yield path, os.lstat(path).st_size


def cache_entry(kind: str, key: str) -> Path:
    """Return where something is kept that outlives sandboxes."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "torchdissent", kind, hashlib.sha256(os.fsencode(key)).hexdigest()[:16])


def _snapshot(build: str) -> Path:
    return cache_entry("set-up", build)
