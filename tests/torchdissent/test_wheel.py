import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[2]
PLACES = {
    **{name: name for name in ("strategies", "fuzzer", "service", "torchdissent")},
    "migrations": "torchdissent/migrations",
}


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    """An editable install would not notice a missing file."""
    project = tmp_path / "project"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "__pycache__", "build"))
    build = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "."]
    subprocess.run([sys.executable, "-m", "pip", *build], cwd=project, check=True)
    with ZipFile(next(project.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {
        f"{place}/{path.relative_to(project / folder)}"
        for folder, place in PLACES.items()
        for path in (project / folder).rglob("*")
        if path.is_file()
    }
