import json
from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fuzzer.case import Case, read_case
from fuzzer.jobs import MAX_CASE_BYTES, Target
from fuzzer.verdict import Kind
from strategies.errors import InputError
from strategies.generate.strategy import programs
from strategies.source.render import source
from tests.written import Writer

seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
TARGET = Target("onnx", timeout=3.5, memory=1 << 30, rtol=1e-3, expect_kernel="gemm")


def text_of(program):
    return Case(program, TARGET, Kind.VALUE, {"cpu": "Ünïcode"}).to_json()


def one_call(op="add", shape=(2, 3), **arguments):
    w = Writer()
    return w.program(w.call(op, w.input(*shape), **(arguments or {"other": 2.0})))


def changed(change, program=None):
    data = json.loads(text_of(program or one_call()))
    change(data)
    return json.dumps(data)


@settings(seeded, max_examples=150)
@given(programs(nodes=(0, 5)))
def test_a_case_comes_back_as_it_was(program):
    case = read_case(text_of(program))
    assert source(case.program) == source(program)
    assert (case.target, case.kind) == (TARGET, Kind.VALUE)
    assert case.to_json() == text_of(program)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: json.dumps(json.loads(text), indent=4).replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), ensure_ascii=False).encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True),
        lambda text: text.replace(".0,", ",").replace(".0}", "}"),
    ],
)
def test_a_file_saved_again_is_the_same_case(resave):
    w = Writer()
    x = w.holding(torch.tensor([2**62 + 1, -3]))
    program = w.program(w.call("add", w.call("mul", x, other=2.0), other=1, alpha=2))
    assert source(read_case(resave(text_of(program))).program) == source(program)


@pytest.mark.parametrize(("threads", "options"), [(1, ()), (4, ()), (1, (("freezing", True),))])
def test_a_case_keeps_its_threads_and_options(threads, options):
    program = replace(one_call(), options=options)
    text = Case(program, replace(TARGET, threads=threads), Kind.VALUE).to_json()
    case = read_case(text)
    assert (case.target.threads, case.program.options) == (threads, options)
    assert json.loads(text)["format"] == 2


PYTHON_ALONE = {
    "op": "mul",
    "spelling": "{input} * {other}",
    "arguments": {"input": "a", "other": 9},
}


def call_of(data):
    return data["program"]["calls"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (text_of(one_call())[:-40], "cut short"),
        ("", "not whole JSON"),
        ("[]", "not a case file"),
        ("[" * 200_000, "nested too deeply"),
        (" " * (MAX_CASE_BYTES + 1), "over the limit of 16 MiB"),
        (changed(lambda d: d.update(format=3)), "newer release"),
        (changed(lambda d: d.pop("program")), "'program' is missing"),
        (changed(lambda d: d.update(threads=10**6)), "from 1 to"),
        (changed(lambda d: d.update(options={"freezing": []})), "an option must be"),
        (changed(lambda d: d.update(timeout=-1)), "no limit"),
        (changed(lambda d: call_of(d).update(op="load")), "unknown to this release"),
        (changed(lambda d: call_of(d).update(spelling="torch.load")), "unknown to this release"),
        (changed(lambda d: call_of(d)["arguments"].update({"a=f()": 1})), "not a name"),
        (
            changed(lambda d: call_of(d)["arguments"].update(other=[[[[[[[[[1]]]]]]]]])),
            "nested over",
        ),
        (changed(lambda d: call_of(d)["arguments"].update(other={"ref": [9]})), "cannot be run"),
        (changed(lambda d: d["program"]["storages"][0].update(size=10**11)), "over 1024 MiB"),
        (changed(lambda d: d["program"]["storages"][0].update(size=150_000_000)), "over 1024 MiB"),
        (changed(lambda d: call_of(d).update(PYTHON_ALONE)), "does not take"),
        (changed(lambda d: d["program"]["leaves"][0].update(offset=99)), "out of bounds"),
        (changed(lambda d: d["program"]["leaves"][0].update(shape=[10**6] * 2)), "over 1024 MiB"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_bad_file_gets_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_case(text)


@pytest.mark.parametrize(
    "program",
    [
        one_call("repeat", repeats=(10**5, 10**5)),
        one_call("expand", shape=(1, 1), size=(10**6, 10**6)),
        one_call("repeat_interleave", repeats=10**11),
        one_call("pad", pad=(0, 10**11)),
    ],
)
def test_a_program_that_needs_too_much_memory_is_refused_before_it_runs(program):
    with pytest.raises(InputError, match="over 1024 MiB"):
        read_case(text_of(program))


def test_text_in_an_argument_stays_text(tmp_path):
    payload = f"') or open({str(tmp_path / 'ran')!r}, 'w') or ('"
    program = one_call("div", other=2, rounding_mode="floor")
    call = replace(
        program.calls[0], arguments={**program.calls[0].arguments, "rounding_mode": payload}
    )
    with pytest.raises(InputError, match="rounding_mode"):
        read_case(text_of(program.with_call(call)))
    assert not list(tmp_path.iterdir())


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


@settings(seeded, max_examples=400)
@given(st.data())
def test_any_damage_gives_a_case_or_one_line(data):
    case = json.loads(text_of(one_call("sum", dim=(0,), keepdim=True)))
    holder, key = data.draw(
        st.sampled_from(range(999)).map(lambda i: (p := list(places(case)))[i % len(p)])
    )
    holder[key] = data.draw(JUNK)
    try:
        program = read_case(json.dumps(case)).program
    except InputError as error:
        assert "\n" not in str(error)
    else:
        compile(source(program), "case", "exec")


def test_a_case_that_kills_eager_is_refused():
    w = Writer()
    least, minus_one = w.holding(torch.tensor([-(2**63)])), w.holding(torch.tensor([-1]))
    program = w.program(w.call("div", least, other=minus_one, rounding_mode="trunc"))
    with pytest.raises(InputError, match="eager PyTorch itself dies"):
        read_case(text_of(program), foreign=True)
