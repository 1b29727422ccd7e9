from service.store import builds
from service.store.database import writing
from strategies.coverage import Tally

ABS, NEG = ("abs", ""), ("neg", "dtype=int8")


def test_tallies_add_up_and_only_the_builds_last_used_are_kept(engine, monkeypatch):
    monkeypatch.setattr(builds, "MAX_BUILDS", 2)
    with writing(engine) as session:
        builds.add(session, "tvm-fx", "1", {ABS: Tally(passed=9)})
        builds.add(session, "onnx", "1", {ABS: Tally(1, 2, 3, 2**40)})
        builds.add(session, "onnx", "2", {ABS: Tally(passed=1)})
        builds.add(session, "onnx", "1", {ABS: Tally(1, 1, 1, 1), NEG: Tally(refused=1)})
        builds.add(session, "onnx", "3", {})
        summed = {ABS: Tally(2, 3, 4, 2**40 + 1), NEG: Tally(refused=1)}
        assert builds.coverage(session, "onnx", "1") == summed
        assert builds.coverage(session, "onnx", "2") == {}
        assert builds.coverage(session, "tvm-fx", "1") == {ABS: Tally(passed=9)}
