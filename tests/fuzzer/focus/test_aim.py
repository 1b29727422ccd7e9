import difflib

import pytest

from fuzzer.focus.aim import aim_at
from fuzzer.focus.reading import read_focus
from fuzzer.reach import listed
from strategies.errors import InputError

NEW = """\
LIMIT = 2

class Folder:
    def fold(self, x):
        '''Folds.'''
        # A comment.
        y = sum(
            [x, 1]
        )
        if y:
            y += 1
        return y

def other(x=1):
    return x
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    for name in ("passes/fold.py", "passes/utils.py", "lower/utils.py"):
        (file := tmp_path / "site/tiny" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(NEW)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.chdir(tmp_path)


def aimed(text):
    aim = aim_at(read_focus(text), ("tiny/",))
    return {goal.name: listed(goal.changed) for goal in aim.goals}, aim.unseen


def patch(tmp_path, new, old, *, saved=str.encode, context=3, applied=NEW):
    sides = (text.splitlines(keepends=True) for text in (applied.replace(new, old), applied))
    names = "a/python/tiny/passes/fold.py", "b/python/tiny/passes/fold.py"
    text = "".join(difflib.unified_diff(*sides, *names, n=context))
    (tmp_path / "my.diff").write_bytes(saved(text))
    return "my.diff"


@pytest.mark.parametrize("context", [0, 3])
@pytest.mark.parametrize(
    ("new", "old", "lines"),
    [
        ("[x, 1]", "[x, 2]", {"Folder.fold": [7]}),
        (
            "        if y:\n",
            "        if x:\n            return 0\n        if y:\n",
            {"Folder.fold": [10]},
        ),
        ("y += 1\n", "y += 1\n            y *= 2\n", {"Folder.fold": [11]}),
        ("x=1", "x=0", {"other": [15]}),
        ("A comment", "Words", {}),
        ("Folds.", "Does.", {}),
    ],
)
def test_a_diff_names_the_statements_that_it_touches(tmp_path, new, old, lines, context):
    assert aimed(patch(tmp_path, new, old, context=context)) == (lines, ())


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: "".join(f"\x1b[32m{line}\x1b[m\n" for line in text.splitlines()).encode(),
    ],
)
def test_a_diff_may_be_saved_as_tools_save_it(tmp_path, saved):
    assert aimed(patch(tmp_path, "[x, 1]", "[x, 2]", saved=saved))[0] == {"Folder.fold": [7]}


def test_what_runs_on_import_is_named_as_unseen(tmp_path):
    unseen = ("tiny/passes/fold.py changes outside any function (line 1)",)
    assert aimed(patch(tmp_path, "LIMIT = 2", "LIMIT = 1")) == ({}, unseen)


def test_a_diff_that_is_not_installed_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not have the diff's changes"):
        aimed(patch(tmp_path, "[x, 3]", "[x, 1]", applied=NEW.replace("[x, 1]", "[x, 3]")))


@pytest.mark.parametrize(
    "name", ["fold.py", "passes/fold.py", "./site/tiny/passes/fold.py", "/src/tiny/passes/fold.py"]
)
@pytest.mark.parametrize("function", [":fold", "::Folder.fold", ":Folder"])
def test_any_path_that_names_one_file_will_do(name, function):
    assert aimed(name + function)[0] == {"Folder.fold": [7, 10, 11, 12]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("utils.py", "could be tiny/lower/utils.py or tiny/passes/utils.py"),
        ("nope.py", "not a Python file of the backend"),
        ("fold.py:folds", "does not define it"),
        ("nope.diff", "Cannot read"),
        ("/dev/null", "an empty diff"),
    ],
)
def test_a_bad_focus_gets_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        aimed(text)
