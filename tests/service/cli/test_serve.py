import re
import socket
import subprocess
import sys

import httpx
import pytest

from service.store.database import connect, writing
from service.store.ledger import record
from service.web.server import serving
from strategies.errors import InputError

# The command, which then tells whether anything imported torch.
WATCHED = """
import sys
from service.cli.app import main
try:
    main()
finally:
    print("torch" in sys.modules)
"""


def test_the_help_loads_no_torch():
    command = [sys.executable, "-P", "-c", WATCHED, "--help"]
    assert subprocess.check_output(command, text=True).split()[-1] == "False"


def test_it_serves_a_new_database_without_torch_and_stops_cleanly(tmp_path, finding, monkeypatch):
    monkeypatch.delenv("DISSENT_TOKEN", raising=False)
    db = str(tmp_path / "new.db")
    command = [sys.executable, "-P", "-c", WATCHED, "serve", "--port", "0", "--db", db]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert "new and empty" in server.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False) as client:
                assert "dissent fuzz" in client.get("/").text
                with writing(connect(db)) as session:
                    record(session, finding(backend="inductor"))
                for path in [
                    "/?backend=inductor,device=cuda:1&op=F.abs&dtype=torch.half",
                    "/failures/1",
                    "/api/v1/failures/1/report.md",
                    "/campaigns",
                    "/coverage",
                    "/metrics",
                ]:
                    assert client.get(path).status_code == 200
        finally:
            server.terminate()
        assert server.communicate() == ("False\n", "")
    assert server.returncode == 0


def test_a_port_in_use_gets_one_line(tmp_path):
    engine = connect(str(tmp_path / "dissent.db"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: .*in use"), serving(engine, port=port):
            pass
