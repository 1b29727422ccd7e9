import pytest
from typer import BadParameter, Typer
from typer.testing import CliRunner

from fuzzer.jobs import Target
from service.cli import target
from service.cli.target import parse_duration, parse_size, parse_tolerance


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("90", 90),
        ("2m", 120),
        (" 2 MIN ", 120),
        ("1h30m", 5400),
        ("1 hour 30 minutes", 5400),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("250ms", 0.25),
        ("2d", 172800),
    ],
)
def test_a_time_is_read_as_people_type_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "0m", "-5s", "soon", "1h30", "1,5h", "2w", "nan", "1:30"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(BadParameter, match="like 90s"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [("4G", 4 << 30), ("4 gb", 4 << 30), ("512MiB", 512 << 20), ("1.5Gi", 3 << 29)],
)
def test_a_size_is_read_as_people_type_it(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "4", "4096", "0G", "-1G", "lots", "4GG"])
def test_a_size_needs_a_number_and_a_unit(text):
    with pytest.raises(BadParameter, match="with a unit"):
        parse_size(text)


@pytest.mark.parametrize("text", ["-1e-3", "nan", "inf", "0,001", "1%"])
def test_what_is_no_tolerance_is_refused(text):
    with pytest.raises(BadParameter, match="like 1e-3"):
        parse_tolerance(text)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-b onnx", Target("onnx")),
        (
            "-b onnx --timeout 1m --memory 1G --rtol 1e-3 --atol 0 --expect-kernel aten::add",
            Target("onnx", 60, 1 << 30, 1e-3, 0, "aten::add"),
        ),
    ],
)
def test_the_options_make_a_target(arguments, expected):
    app, made = Typer(), []

    @app.command()
    def command(
        backend: target.BackendName,
        timeout: target.Timeout = Target.timeout,
        memory: target.Memory = Target.memory,
        rtol: target.Rtol = None,
        atol: target.Atol = None,
        expect_kernel: target.ExpectKernel = None,
    ):
        made.append(Target(backend, timeout, memory, rtol, atol, expect_kernel))

    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert made == [expected]
