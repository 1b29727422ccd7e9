from service.store.operator_names import operator_named
from strategies.catalogue.declarations import catalogue
from strategies.catalogue.spelling import Template


def test_every_spelling_in_the_catalogue_is_resolved_without_it():
    owners = {}  # `torch.max` is a spelling of both max and maximum.
    for operator in catalogue().values():
        for spelling in operator.spellings.values():
            if not isinstance(spelling, Template):
                owners.setdefault(spelling.name, set()).add(operator.name)
    wrong = {
        name: ops for name, ops in owners.items() if operator_named(name, catalogue()) not in ops
    }
    assert wrong == {}, "Add these to service/store/operator_names.py."
