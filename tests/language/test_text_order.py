from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.shop import looked_up, outcome

RESULT = "calls('get_order')[0].result"


@pytest.mark.parametrize(
    ("less", "more"),
    [
        *(("90.00", "1000.00"), ("-5", "-4"), ("9", "1e1"), (" 9", "10 "), ("0900", "1000"), ("900", "1,000")),
        *(("$90", "$1,000.00"), ("-$90", "$-8"), ("90 USD", "100 USD"), ("9,50 €", "1.200 €"), ("9%", "10%")),
        *(("9GB", "10 GB"), ("90 points", "100 points"), ("٩", "١٠")),
        *(("apple", "pear"), ("2024-05-09", "2024-05-10"), ("09:00", "10:00"), ("A09", "A10")),
        *(("2Gi", "10Gi"), ("1.25Gi", "1.5Gi"), ("500m", "1000m"), ("9M", "10M"), ("$90/mo", "$1,000/mo")),
        *(("90°C", "100°C"), ("9:00", "10:00"), ("1.9.0", "1.10.0"), ("T10:00:00.25Z", "T10:00:00.5Z")),
    ],
)
def test_texts_that_spell_numbers_go_by_value_and_others_by_the_alphabet(less, more):
    a, b = f"{RESULT}.a", f"{RESULT}.b"
    ordered = f"sorted([{b}, {a}]) == [{a}, {b}] and set([{b}, {a}, {b}]) == [{a}, {b}]"
    extremes = f"min({b}, {a}) == {a} and max([{a}, {b}]) == {b} and min([[{b}, 1], [{a}, 2]])[1] == 2"
    compared = f"{a} < {b} and {a} <= {b} and not {a} > {b} and not {a} >= {b}"
    assert outcome(f"{ordered} and {extremes} and {compared}", *looked_up(a=less, b=more)) is True


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(("1000", "N/A"), ("1000", ""), ("$1000", "90"), ("£1000", "$90"), ("5kg", "900g"), ("1.200 kg", "9 kg")),
        *(("10Gi", "900Mi"), ("A10", "A9"), ("1.10.0", "1.9.0-rc1"), ("10/1/2024", "9/1/2024")),
    ],
)
@pytest.mark.parametrize("template", ["{a} <= {b}", "min({a}, {b}) == {a}"])
def test_numbers_that_cannot_be_compared_are_unknown(template, a, b):
    expression = template.format(a=f"{RESULT}.a", b=f"{RESULT}.b")
    assert outcome(f"known({expression})", *looked_up(a=a, b=b)) is False


def test_ids_can_always_be_sorted_and_go_by_their_numbers():
    assert outcome("sorted(['A10', '12A', 'A9', '9B']) == ['9B', '12A', 'A9', 'A10']") is True


def test_an_agent_cannot_switch_a_limit_off_by_its_spelling():
    assert outcome("args.note <= '90'", note="1000 or so") == "unknown, and blocked"


def test_equal_numbers_are_neither_less_nor_more():
    assert outcome("'1.0' <= '1.00' and '1.0' >= '1.00' and not '1.0' < '1.00' and '1.0' != '1.00'") is True


@settings(max_examples=40)
@given(st.lists(st.decimals(-(10**6), 10**6, places=2), min_size=1), st.sampled_from(["{}", "{:,}", "{:,} USD"]))
def test_numbers_sort_as_numbers_however_they_are_spelt(numbers, form):
    given_, expected = ([form.format(n + Decimal(0)) for n in each] for each in (numbers, sorted(numbers)))
    expression = f"sorted({RESULT}.a) == {RESULT}.b and max({RESULT}.a) == {RESULT}.b[-1]"
    assert outcome(expression, *looked_up(a=given_, b=expected)) is True


@settings(max_examples=40)
@given(st.lists(st.text("019AB-", max_size=4)), st.lists(st.text("019.,$kg -", max_size=5)), st.randoms())
def test_sorting_still_ignores_the_order_given(ids, anything, chance):
    history = looked_up(a=ids, b=chance.sample(ids, len(ids)), c=anything, d=chance.sample(anything, len(anything)))
    assert outcome(f"sorted({RESULT}.a) == sorted({RESULT}.b) and set({RESULT}.c) == set({RESULT}.d)", *history) is True
