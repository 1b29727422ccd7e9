from fuzzer.priority import Priority
from service.daemon.balance import Balance


def test_a_low_priority_waits_while_the_search_pays_and_is_filed_once_it_runs_dry():
    balance = Balance()
    for _ in range(30):
        balance.add(searching=10, filing=10, suspects=1, worth=Priority.MEDIUM.worth)
    assert Priority.LOW.worth < balance.bar < Priority.MEDIUM.worth
    balance.add(searching=900)
    assert balance.bar < Priority.LOW.worth


def test_the_quicker_filing_is_the_less_a_suspect_needs_to_be_worth():
    quick, slow = Balance(300, 40, 20, 10), Balance(300, 400, 20, 10)
    assert quick.bar < slow.bar / 3


def test_the_search_goes_first_and_is_never_starved():
    balance = Balance()
    assert not balance.may_file
    balance.add(searching=10)
    assert balance.may_file
    balance.add(filing=31)
    assert not balance.may_file
