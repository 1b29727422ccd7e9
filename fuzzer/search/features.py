"""Chooses the features of a batch.

The programs of a batch share a few features, so that they can be packed, and so that one which a
backend often refuses spoils no other batch.
"""

from collections.abc import Mapping
from random import Random

from fuzzer.backends import registry
from fuzzer.backends.base import Traits, UnavailableError
from fuzzer.jobs import Fuzz, Mode
from strategies.features import NO_FEATURES, Feature, Features

# By feature, those with which it shows the most. A number, for one, is a constant in a single call.
_COMPANIONS = {
    Feature.NUMBERS: (Feature.REPEATS, Feature.SIZES),
    Feature.CONTROL_FLOW: (Feature.NUMBERS, Feature.SIZES, Feature.REPEATS),
    Feature.DATA_DEPENDENT: (Feature.REPEATS,),
    Feature.BLOCKS: (Feature.REPEATS,),
}
_WITH_COMPANION, _WITH_ANOTHER = 0.6, 0.35
# These only add operators, which have fewer ways to go wrong than a new form has.
_WEIGHTS = {Feature.COMPLEX: 0.5, Feature.EXTRA_OPS: 0.5, Feature.GRAPH_BREAKS: 0.5}


def offered_features(job: Fuzz, traits: Traits) -> Features:
    """Return the features that a job draws. Naming some opts a user's own backend in to them."""
    scope = job.scope
    if scope.features is None:
        return NO_FEATURES if scope.ops else traits.features
    if registry.is_users(job.target.backend):
        return scope.features
    if scope.features and scope.features.isdisjoint(traits.features):
        raise UnavailableError(f"It does not support {' or '.join(sorted(scope.features))}.")
    return scope.features & traits.features


def draw_features(offered: Features, random: Random) -> Features:
    listed = sorted(offered)
    (main,) = random.choices(listed, [_WEIGHTS.get(feature, 1) for feature in listed])
    others = [each for each in _COMPANIONS.get(main, ()) if random.random() < _WITH_COMPANION]
    if len(others) < 2 and random.random() < _WITH_ANOTHER:
        others.append(random.choice(listed))
    return offered & {main, *others}


def mode_shares(features: Features) -> Mapping[Mode, float]:
    """Return weights for the modes. Sizes need dynamic shapes, and a custom backward gradients."""
    return {
        Mode.PLAIN: 1,
        Mode.BACKWARD: 1.2 if Feature.AUTOGRAD in features else 0.3,
        Mode.DYNAMIC: 2 if Feature.SIZES in features else 0.25,
    }
