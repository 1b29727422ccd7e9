"""The lines of each build's source that campaigns have reached."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, defer

from fuzzer.reach import Definition, Reach, SourceMap, listed
from service.store import builds
from service.store.models import Build, SourceFile
from service.store.queries import latest_build


@dataclass(frozen=True)
class FileReach:
    path: str
    functions: tuple[Definition, ...]
    reached: int  # a set of lines

    @property
    def lines(self) -> int:
        return sum(each.lines for each in self.functions)

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of its lines, and of those that were reached."""
        return self.lines.bit_count(), (self.lines & self.reached).bit_count()

    @property
    def unreached(self) -> list[Definition]:
        return [each for each in self.functions if not each.lines & self.reached]

    @property
    def reached_lines(self) -> list[int]:
        return listed(self.lines & self.reached)


def begin(session: Session, backend: str, version: str, functions: SourceMap) -> Reach:
    """Store the functions of a build, and return what has been reached of them."""
    id, reach = builds.used(session, backend, version).id, of_build(session, backend, version)
    for path in functions.keys() - reach.keys():
        session.add(SourceFile(build_id=id, path=path, functions=[*map(list, functions[path])]))
    return reach


def add(session: Session, backend: str, version: str, more: Reach) -> None:
    for file in _rows(session, _is_build(backend, version), SourceFile.path.in_(more)):
        file.reached = f"{int(file.reached, 16) | more[file.path]:x}"


def of_build(session: Session, backend: str, version: str) -> Reach:
    return {row.path: int(row.reached, 16) for row in _rows(session, _is_build(backend, version))}


def files(functions: SourceMap, reach: Reach) -> list[FileReach]:
    return [FileReach(path, functions[path], reach.get(path, 0)) for path in sorted(functions)]


def latest(session: Session, backend: str) -> Iterator[FileReach]:
    """Yield the files of the backend's most recently used build."""
    rows = select(SourceFile).filter_by(build_id=latest_build(backend)).order_by(SourceFile.path)
    for row in session.scalars(rows):
        yield FileReach(row.path, tuple(map(Definition._make, row.functions)), int(row.reached, 16))


def _is_build(backend: str, version: str) -> ColumnElement[bool]:
    return (Build.backend == backend) & (Build.version == version)


def _rows(session: Session, *conditions: ColumnElement[bool]) -> Iterable[SourceFile]:
    rows = select(SourceFile).join(Build).where(*conditions).options(defer(SourceFile.functions))
    return session.scalars(rows).all()
