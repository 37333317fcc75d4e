from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.language import FUNCTIONS, HISTORY_FUNCTIONS
from tests.support.shop import looked_up, outcome

TRUE = [
    "0.1 + 0.2 == 0.3",
    "1 + 2 * 3 == 7 and (1 + 2) * 3 == 9 and -2 * -2 == 4",
    "7 // 2 == 3 and -7 // 2 == -4 and -7 % 2 == 1 and 1 / 4 == 0.25",
    "round(2.5) == 3 and round(2.675, 2) == 2.68 and abs(-3) == 3 and 1_000 == 1000",
    "1 <= args.amount <= 10 and not 1 < args.amount < 10",
    "args.reason == null and args.copies == 1",
    "'a' + 'b' == 'ab' and 'abc'[1:] == 'bc' and 'abc'[-1] == 'c' and 'b' in 'abc'",
    "[1, 2] + [3] == [1, 2, 3] and [1, 2, 3] - [2] == [1, 3] and [1, 2, 3][:-1] == [1, 2]",
    "{'a': 1, 'b': 2}['b'] == 2 and 'a' in {'a': 1} and keys({'a': 1}) == ['a'] and values({'a': 1}) == [1]",
    "(1 if args.amount > 5 else 2) == 1",
    "[a * b for a in [1, 2] for b in [10, 20] if a != 2 or b != 10] == [10, 20, 40]",
    "[a + b for a, b in zip([1, 2], [10, 20])] == [11, 22]",
    "len('abc') == 3 and sum([]) == 0 and min(3, 1) == 1 and max([3, 1]) == 3",
    "count([true, false, true]) == 2 and count(['a', 'b', 'a'], 'a') == 2",
    "sorted([[2, 'a'], [1, 'b']])[0][1] == 'b' and set([2, 1, 2]) == set([1, 2]) and flatten([[1], [2]]) == [1, 2]",
    "args.order_id in {'A-100', 'B'} and {2, 1} == set([1, 2, 2]) and 1e3 == 1000 and .5 == 0.5",
    "minutes(90) == hours(1.5) and date(now) in ['2025-03-10', 'March 11, 2025']",
    "all([]) and not any([])",
    "lower('AB') == 'ab' and starts_with('abc', 'ab') and ends_with('abc', 'bc') and split('a,b', ',') == ['a', 'b']",
    r"matches(args.order_id, 'A-\d+') and not matches(args.order_id, 'A') and search(args.order_id, '10')",
    "number('8.70') == 8.7 and text(8.70) == '8.7'",
    "now - order(args.order_id).placed == hours(18) and hours(days(2)) == 48",
    "date(now) == '2025-03-10' and weekday(now) == 0 and date(now) + days(22) == date('April 1, 2025')",
    "time('2025-03-10T13:00+01:00') == now and time(date(now), '12:00') == now",
    "order(args.order_id).total == sum(line.price for line in order(args.order_id).lines)",
    "order(args.order_id).gift == 'no'",
    "coalesce(order('B').total, args.extra, 5) == 5",
    "not known(order('B')) and not surely(order('B').total > 0)",
]


@pytest.mark.parametrize("expression", TRUE)
def test_true(expression):
    assert outcome(expression, *looked_up()) is True
    assert outcome(f"not ({expression})", *looked_up()) is False


VALUES = {"T": "args.amount > 0", "F": "args.amount < 0", "U": "order('A-100').total > 0"}
SHOWN = {"T": True, "F": False, "U": "unknown"}


@pytest.mark.parametrize("left", "TFU")
@pytest.mark.parametrize("right", "TFU")
def test_logic_is_kleenes(left, right):
    a, b = VALUES[left], VALUES[right]
    lowest, highest = (SHOWN[pick(left, right, key="FUT".index)] for pick in (min, max))
    history = looked_up(total=...)
    assert outcome(f"{a} and {b}", *history) == outcome(f"all([{a}, {b}])", *history) == lowest
    assert outcome(f"{a} or {b}", *history) == outcome(f"any([{a}, {b}])", *history) == highest


@pytest.mark.parametrize(
    ("expression", "order"),
    [
        ("order(args.order_id).status != 'cancelled'", {"status": ...}),
        ("len([1 for line in order(args.order_id).lines if line.price > 5]) == 0", {"lines": [{"sku": "pen"}]}),
    ],
)
def test_a_field_that_a_result_leaves_out_is_unknown(expression, order):
    assert outcome(expression, *looked_up(**order)) == "unknown"


@pytest.mark.parametrize(
    ("expression", "order"),
    [
        ("order(args.order_id).status != 'cancelled'", {"status": "withdrawn"}),
        ("order(args.order_id).total > 0", {"total": "n/a"}),
        ("order(args.order_id).total > 0", {"total": None}),
        ("order(args.order_id).placed < now", {"placed": "03/04/2025"}),
        ("max(line.price for line in order(args.order_id).lines) > 0", {"lines": []}),
        ("not order('B').status == 'open'", {}),
    ],
)
def test_what_else_the_records_do_not_show_is_unknown_and_blocks(expression, order):
    assert outcome(expression, *looked_up(**order)) == "unknown, and blocked"


@pytest.mark.parametrize(
    ("expression", "arguments"),
    [
        ("date(args.due) > date(now)", {"due": "soon"}),
        ("date(args.due) > date(now)", {}),
        ("len(args.note) < 20", {"note": None}),
        ("100 / args.amount < 5", {"amount": 0}),
        ("args.items[0] != 'pen'", {"items": []}),
        ("args.extra != 5", {"extra": "5"}),
        ("args.extra.limit < 5", {"extra": {}}),
        ("known(order(args.due).total + 1) or order(args.due).total > 0", {}),
        ("all(a != b for a, b in zip(args.items, ['pen']))", {"items": ["pen", "ink"]}),
        ("order('B').total > 0 or date(args.due) > date(now)", {"due": "soon"}),
        (
            "not surely(len([1 for a in args.items for b in args.items for c in args.items]) > 0)",
            {"items": ["x"] * 200},
        ),
    ],
)
def test_the_agent_cannot_switch_a_rule_off(expression, arguments):
    assert outcome(expression, *looked_up(), **arguments) == "unknown, and blocked"


RESULT = "calls('get_order')[0].result"
_WAYS_TO_PASS_AN_OBJECT_ON = [
    "[{}][0]",
    "[[{}]][0][0]",
    "flatten([[{}]])[0]",
    "set([{}])[0]",
    "([{}] + [])[0]",
    "([{}] - [])[:1][0]",
    f"([{{}}] + {RESULT}.lines)[0]",
    f"coalesce([{{}}], {RESULT}.lines)[0]",
    "coalesce(null, {})",
    "[x for x in [{}] if true][0]",
    "zip([{}], [1])[0][0]",
    "values({{'a': {}}})[0]",
    "{{'a': {}}}.a",
    "{{args.order_id: {}}}[args.order_id]",
    f"({{}} if args.amount > 0 else {RESULT})",
    "same({})",
]


def passed_on(subject, ways):
    for way in ways:
        subject = way.format(subject)
    return outcome(f"{subject}.limit < 5", *looked_up(), top="define: {same(x): x}", extra={"inner": {"size": 1}})


@pytest.mark.parametrize("way", _WAYS_TO_PASS_AN_OBJECT_ON)
def test_a_field_that_a_result_leaves_out_is_excused(way):
    assert passed_on(RESULT, [way]) == "unknown"


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.sampled_from(["args.extra", "args.extra.inner", "args.extra['inner']", "values(args.extra)[0]"]),
    st.lists(st.sampled_from(_WAYS_TO_PASS_AN_OBJECT_ON), max_size=3),
)
def test_a_field_that_the_agent_leaves_out_of_untyped_arguments_is_never_excused(subject, ways):
    assert passed_on(subject, ways) == "unknown, and blocked"


def test_a_pattern_takes_linear_time():
    assert outcome("matches(args.note, '(a+)+$')", note="a" * 50_000 + "!") is False


def test_times_without_a_zone_are_in_the_policys():
    across_the_change_of_clocks = "now - time('2025-03-09T01:00') == hours(34)"
    assert outcome(across_the_change_of_clocks, top="timezone: America/New_York") is True
    assert outcome(across_the_change_of_clocks) is False


def test_a_policy_may_have_its_own_system_said():
    assert outcome("system_said(1) == 2", top="define: {'system_said(x)': x + 1}") is True


def test_calls_of_a_define_keep_their_own_values():
    defines = "define: {'less(a, b)': a - b, 'flag(x)': not x}"
    nested = "less(args.amount, less(args.copies, args.amount)) == 19"
    assert outcome(f"{nested} and flag(args.amount < 0) and not flag(1 < 2) and flag(2 < 1)", top=defines) is True


def test_a_define_takes_the_types_that_it_is_given():
    defines = """
        define:
          twice(x): x + x
          limit: 25
          shipped(o): o.status == 'shipped'
          done(tool): called(tool)
    """
    expression = (
        "twice(args.amount) < limit and twice('a') == 'aa' and not shipped(order('A-100')) and done('get_order')"
    )
    assert outcome(expression, *looked_up(), top=defines) is True
    assert outcome(expression, *looked_up(), top=defines, amount=13) is False


def test_the_reference_has_each_functions_line():
    page = (Path(__file__).parents[2] / "docs/language.md").read_text()
    for function in (*FUNCTIONS.values(), *HISTORY_FUNCTIONS.values()):
        assert f"| `{function.usage}` | {function.summary} |" in page
