"""Writes a build's reach as HTML and as LCOV, through coverage.py."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coverage import Coverage, CoverageException, CoveragePlugin, FileReporter

from fuzzer.reach import listed
from service.store.reach import FileReach
from strategies.errors import InputError


def write_reports(
    files: Sequence[FileReach], filenames: Mapping[str, str], html: Path | None, lcov: Path | None
) -> None:
    """`filenames` says where on this machine each file lies, by its path."""
    plugin = _Plugin({filenames[file.path]: file for file in files})

    def register(registry: Any) -> None:
        registry.add_file_tracer(plugin)

    reports = Coverage(data_file=None, config_file=False, plugins=[register])
    data = reports.get_data()
    data.add_lines({name: file.reached_lines for name, file in plugin.files.items()})
    data.add_file_tracers(dict.fromkeys(plugin.files, plugin._coverage_plugin_name))
    if lcov and lcov.is_file() and lcov.read_bytes()[:3] not in (b"", b"SF:", b"TN:"):
        raise InputError(f"{lcov} is not an LCOV file, so it is not overwritten.")
    try:
        if html:
            reports.html_report(directory=str(html), title="Reached by torchdissent")
        if lcov:
            reports.lcov_report(outfile=str(lcov))
    except (OSError, CoverageException) as error:
        raise InputError(f"Cannot write the report: {error}") from None


class _Plugin(CoveragePlugin):
    """Makes coverage.py count the lines that we do, and so leave out those that run on import."""

    def __init__(self, files: Mapping[str, FileReach]) -> None:
        self.files = files

    def file_reporter(self, filename: str) -> FileReporter:
        return _Reporter(filename, self.files[filename])


class _Reporter(FileReporter):
    def __init__(self, filename: str, file: FileReach) -> None:
        super().__init__(filename)
        self._file = file

    def lines(self) -> set[int]:
        return set(listed(self._file.lines))

    def relative_filename(self) -> str:
        return self._file.path
