from service.store import corpus
from service.store.database import writing


def test_a_function_keeps_its_narrowest_entries_across_settings_and_folders(engine, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_OF_A_FUNCTION", 2)
    with writing(engine) as session:
        corpus.add(session, "/a/mine.py:run", ["wide"], ["f", "g", "h"])
        corpus.add(session, "/a/mine.py:run", ["narrow"], ["f"])
        corpus.add(session, "/a/mine.py:run,level=2", ["middle"], ["f", "g"])
        corpus.add(session, "onnx", ["other"], ["f"])
        assert corpus.leads(session, "/b/mine.py:run", ["f"]) == ["narrow", "middle"]
        assert corpus.leads(session, "/b/mine.py:run", ["h"]) == ["wide"]


def test_it_is_bounded(engine, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_ENTRIES", 2)
    with writing(engine) as session:
        for name in "abc":
            corpus.add(session, "onnx", [name], [name])
        assert corpus.leads(session, "onnx", [*"abc"]) == ["c", "b"]
