"""Signatures, tested on the findings of real campaigns.

Each line of `corpus.jsonl` is a trigger, with the record that its campaign filed it under. Its
cause is model-labelled, from its program, results and location.
"""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from fuzzer.triggers.signature import signature
from fuzzer.triggers.trigger import Trigger

LINES = Path(__file__).with_name("corpus.jsonl").read_text(encoding="utf-8").splitlines()
CORPUS = list(map(json.loads, LINES))
SIGNATURES = 288


@pytest.fixture(scope="module")
def by_signature():
    found = defaultdict(list)
    for line in CORPUS:
        trigger = Trigger.from_json(json.dumps(line["trigger"]))
        found[line["backend"], signature(line["backend"], trigger)].append(line)
    return found


def test_at_most_two_signatures_in_a_hundred_hold_a_second_bug(by_signature):
    mixed = [lines for lines in by_signature.values() if len({x["cause"] for x in lines}) > 1]
    assert len(mixed) <= 0.02 * len(by_signature), [[x["title"] for x in each] for each in mixed]


def test_no_record_would_be_split_further(by_signature):
    """This keeps duplicates from growing. It does not claim that they are few.

    A record has several signatures if a call was seen to come down to another's faulty operator.
    """
    assert len(by_signature) <= SIGNATURES
