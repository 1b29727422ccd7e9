"""Runs a short campaign on Inductor. It must compare programs, and every part of ours must work."""

import json
import subprocess
import sys
from tempfile import TemporaryDirectory

with TemporaryDirectory() as folder:
    arguments = ["fuzz", "-b", "inductor", "--time", "3m", "--seed", "1", "--json"]
    command = [sys.executable, "-m", "torchdissent", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
print(done.stderr, done.stdout)
assert done.returncode == 0
summary = json.loads(done.stdout)
assert summary["operators"] > 0 and summary["faults"] == 0
assert " goes on without " not in done.stderr
