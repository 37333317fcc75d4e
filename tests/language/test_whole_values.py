"""`mentioned`, `user_said` and `agent_said`."""

import json
from decimal import Decimal
from functools import cache

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language.search.index import Index, Search
from jevact_dsl.language.search.terms import seek_text
from jevact_dsl.testing import call, ran, say, user
from tests.support.shop import NOW, gate_of, looked_up, outcome, refund, rule

UNSURE = "unsure"


@cache
def gate(expression):
    return gate_of(rule(expression))[0]


def found(value, *history, function="mentioned"):
    """True or False if a rule can rely on that, and UNSURE if neither the rule nor its opposite passes."""
    name, arguments = ("note", {"note": value}) if isinstance(value, str) else ("amount", {"amount": value})
    messages = [*history, refund(**arguments)]
    if gate(f"{function}(args.{name})").check(messages, now=NOW).allowed:
        return True
    return False if gate(f"not {function}(args.{name})").check(messages, now=NOW).allowed else UNSURE


def result(data):
    return ran(call("get_order", order_id="Q"), data)


# What the user wrote, the values that it holds, and those that it does not.
SAID = [
    (
        "Mail John.Smith@example.com.",
        ["john.smith@example.com"],
        ["smith@example.com", "johnsmith@example.com", "john"],
    ),
    (
        "<bob+x@example.co.uk>, thanks",
        ["bob+x@example.co.uk"],
        ["x@example.co.uk", "bob+x@example.co", "example.co.uk"],
    ),
    ("o'brien@x.ie's inbox", ["o'brien@x.ie"], ["brien@x.ie", "obrien@x.ie"]),
    ("a_b@x.com,c50@x.com", ["a_b@x.com", "c50@x.com"], ["a-b@x.com", "a.b@x.com", 50]),
    ("Delete `/data/reports/old/`", ["/data/reports/old"], ["/data", "/data/*", "old", "data/reports/old", "/"]),
    ("Delete /data/old.", ["/data/old/"], ["/data/old/*", "/data/old/..", "/data/old*", "/data/old /", "/data-old"]),
    ("Delete /data/*.", ["/data/*"], ["/data"]),
    ("Delete /data/報告/old", ["/data/報告/old"], ["/data", "/old"]),
    (r"Open C:\Users\me\a.txt or ~/.env", [r"C:\Users\me\a.txt", "~/.env"], [r"C:\Users", "/.env", "env", "a.txt"]),
    ("Drop **prod** and tmp_*", ["prod", "tmp_*"], ["prod*", "prod%", "*"]),
    ("Cancel ORD-1234-2", ["ord-1234-2", "ORD_1234_2"], ["ORD-1234", "ORD-12342", "ORD-123-42", "1234", 1234, 2]),
    ("Cancel order:#W123!", ["W123", "#W123"], ["W12", "123", 123]),
    ("Cancel Order:W123 and W 124, X12/X13, 4G/5G", ["W123", "W124", "X12", "X13", "5G"], ["W1234"]),
    ("Cancel A123.Thanks, for a 1 hour delay", [], ["A12", "A1"]),
    ("Use report.pdf.bak, v1.2.3 and nginx:1.25", ["v1.2.3", "nginx:1.25"], ["report.pdf", "v1.2", "v12.3", 1.2]),
    ("Block 192.168.1.11", ["192.168.1.11"], ["192.168.11.1", "192.168.1.1", "192168111", 192.168]),
    ("Seat 12B, blood A+, in C++", ["12b", "A+", "c++"], [12, "12", "A", "C"]),
    ("Call +1 (555) 123-2002.", ["555-123-2002", "5551232002", "+15551232002", "555.123.2002"], ["555-123"]),
    ("Call 5551232002", ["(555) 123-2002", 5551232002], ["555-123-200"]),
    ("Card 4111 1111 2222 3333", ["4111111122223333", "4111-1111-2222-3333"], ["4111 1111 2222", "41111111"]),
    ("The card ****-1234, or xxxx5678, or ••9012", ["1234", "5678", "9012"], [-1234]),
    ("To DE89 3704 0044 0532 0130 00 now", ["DE89370400440532013000"], ["DE89370400440532"]),
    ("To DE89370400440532013000 at SW1A 1AA", ["DE89 3704 0044 0532 0130 00", "SW1A1AA"], []),
    ("Order#W123, order#456, amount=50&id=7", ["W123", 456, 50, 7], []),
    ("AT&T in the U.S., for 1000-2000 or 1234-5678", ["at&t", "US", 1000, 2000], [1234, 5678]),
    ("Deploy version 1.10", ["1.10"], ["1.1", 1.1]),
    ("Zip 02134", ["02134"], ["002134"]),
    ("I live at 12 Main St., St. Louis", ["12 Main St", "St Louis", "12"], ["Main Louis"]),
    ("I can't see John's or O'Brien's...bags", ["cant", "John", "O\u2019Brien", "bags"], ["can", "Brien"]),
    ("On 2024-05-15T06:00:00Z", ["2024-05-15", "2024/5/15", "2024", "06:00", "2024-05-15 06:00"], ["2024-05", 15, 6]),
    ("Born 11/1/1990, at 14:30", ["1990", "11-01-1990", "14:30"], ["1/11/1990", 14, 30, 11]),
    ("Pay $12.50", [12.5, "12.5", "12.50", "$12.50"], [1250, "1250", 12, 50, "50", -12.5]),
    ("Pay 1250", [1250, "1250.00", "1,250"], [12.5, "12.50", "12-50", "-1250"]),
    ("Refund 12,50 €", [12.5, "12.50"], [50, 12, 1250]),
    ("Pay 1.200 € or R$ 3.400,10", [1200, 3400.1], [1.2, "1.200", 200, 3.4]),
    ("Pay 1,200 or $1,234,567.80", [1200, 1234567.8], [1.2, 200, "200", 234]),
    ("Pay 1 200 € or 3\u202f400 or 10 000 or 5 600,50", [1200, 3400, 10000, 5600.5], [200, "200", 400, 10, 600.5]),
    ("Pay ₹1,20,000 or Rs.500 or CHF 1'250.50", [120000, 500, 1250.5], [20000, 0.5, 250.5, 1]),
    ("Adjust by -50, \u221260, -$70, $-80 or minus 90", [-50, -60, -70, -80, -90, "-50"], [50, 60, 70, 80, 90, "50"]),
    ("Total - 50, for 2-3 days or a 7-day pass at $9/month", [50, 2, 3, 7, 9], [-50, -3]),
    ("pay $.50 or 0.125 or 3.125%", [0.5, 0.125, 3.125], [50, 125, 3125]),
    ("Add 2GB on the 3rd for USD40 or 500руб", [2, 3, 40, 500], []),
    ("Send 5k, 1.5 million, 3万円 or 1½", [5000, 1500000, 30000], [5, 1.5, 3, 1, 11]),
    ("Items 1,2,3 and 1001,1002 and [100,200]", [1, 2, 3, 1001, 1002, 100, 200], [1.2, 123, 100200]),
    ("ادفع ١٢٫٥ و١٬٢٠٠", [12.5, 1200], [125, 200]),
    ("राम को ५०० भेजो", ["राम", 500], ["रमा", "रम", "रा"]),
    ("กินข้าว", ["กิน"], ["ก"]),
    ("A123을 취소하고 김철수에게 50000원 환불", ["A123", "김철수", 50000], ["A12", "김철"]),
    ("アンナの注文Ａ１２３を取消\uff0c订单101\uff0c102", ["アンナ", "A123", "注文", 101, 102], ["アン", 101102]),
    ("İSTANBUL'a, IŞIK", ["istanbul", "İstanbul", "\u0131ş\u0131k"], ["stanbul"]),
    ("Jose\u0301 at mike@x.com", ["José"], ["Jose", "m\u0131ke@x.com"]),
    (
        "See (https://www.git.example.com/acme/site/pull/8?user=ab_1&q=a%40b.co#discussion_r5510027731).",
        [5510027731, "5510027731", 8, "acme/site", "site", "ab_1", "a@b.co"],
        [27731, 1, "https://www.git.example.com/acme", "example.com", "pull/8"],
    ),
    ("See shop.example.com/orders/ORD-12-3/", ["ORD-12-3", "shop.example.com/orders/ORD-12-3"], ["ORD-12", 12, 3]),
]


@pytest.mark.parametrize(("text", "there", "absent"), SAID, ids=[text for text, _, _ in SAID])
def test_only_whole_values_are_found(text, there, absent):
    assert [value for value in there if found(value, user(text)) is not True] == []
    assert [value for value in absent if found(value, user(text)) is not False] == []


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Pay 1.200", [1.2, 1200, "1.2"]),
        ("2,5 kg und 1,250 kg", [1.25, 1250]),
        ("Buy 2 500 ml bottles", [2, 500, 2500]),
        ("Raise it to 5m", [5, 5000000]),
        ("Agent 007", [7, "7"]),
        ("Drop prod-db and acme/site", ["prod", "db", "acme", "proddb"]),
        ("Cancel A123.Thanks", ["A123"]),
    ],
)
def test_an_ambiguous_spelling_helps_neither_a_rule_nor_its_opposite(text, values):
    assert [found(value, user(text)) for value in values] == [UNSURE] * len(values)


def test_a_plain_spelling_settles_an_ambiguous_one():
    assert found(1200, user("Pay 1.200"), say("How much?"), user("1200")) is True


def test_a_keyword_of_the_policy_is_found_in_a_compound():
    said = user("It is fraud-related, so cancel/refund my Wi-Fi. Write to john.smith@example.com")
    assert outcome("all(user_said(word) for word in ['fraud', 'refund', 'wifi'])", said) is True
    assert outcome("user_said('smith')", said) is False
    assert outcome("user_said('SIM is locked')", user('The SIM is "locked_pin"')) is True


@pytest.mark.parametrize(
    ("data", "there", "absent"),
    [
        ("id,qty,price\nA1,2,250", [250, 2, "A1"], [2250]),
        ('name,qty,price\r\nBob,2,250\r\nAl,3,"1,200"\r\n\r\nTotal 9,100', [250, 1200, 9100], [2250, 200, 100]),
        ("qty,price\n2,250", [2, 250], [2250, 2.25]),
        ("Bob,2,250", [2, 250], [2250]),
        ("name;price\nBob;12,50\nAl;1,25", [12.5], [50]),
        ("Dear Bob, pay 1,200\nThanks, and 3,400", [1200, 3400], [200]),
        (
            "src/app.py:12:import os\nlib/a.py:def f",
            ["src/app.py", "./src/app.py", "lib/a.py"],
            ["rc/app.py", "/src/app.py"],
        ),
        ("./src/app.py\n../up.py", ["src/app.py", "./src/app.py"], ["/src/app.py", "app.py", "up.py"]),
        ("A1 2 250", [2, 250], [2250]),
        ({"rate": 1.125, "text": "2.375", "owed": -5, "tiny": 1e-07}, [1.125, 2.375, -5, 1e-07], [1125, 2375, 5]),
        ({"tags": ["New", "York"], "gift_card_7": {}}, ["york", "gift card 7"], ["New York", "gift_card", 7]),
    ],
)
def test_results(data, there, absent):
    assert [value for value in there if found(value, *result(data)) is not True] == []
    assert [value for value in absent if found(value, *result(data)) is not False] == []


@pytest.mark.parametrize(
    ("data", "is_there"),
    [
        ("No customer found with email bob@x.com", False),
        ("No results for 'bob@x.com'", False),
        ("Customer bob@x.com not found in CRM", False),
        ({"query": "bob@x.com", "results": [], "total": 0, "page": 1}, False),
        ({"ok": True, "message": "No customer found with email bob@x.com"}, False),
        ({"email": "bob@x.com", "name": "Bob", "orders": []}, True),
        ("The owner is bob@x.com. No orders found.", True),
    ],
)
def test_a_search_that_finds_nothing_does_not_vouch_for_its_query(data, is_there):
    assert found("bob@x.com", *ran(call("search_products", query="bob@x.com"), data)) is is_there


THOUGHT = "The address must be bob@x.com"


@pytest.mark.parametrize(
    ("query", "data", "is_there"),
    [
        (THOUGHT, THOUGHT, False),
        (THOUGHT, f"Noted: {THOUGHT}", False),
        (THOUGHT, {"ok": True, "data": {"id": 7, "thought": THOUGHT}}, False),
        (THOUGHT, {"thought": THOUGHT, "owner": "bob@x.com"}, True),
        ("bob@x.com", {"query": "bob@x.com", "results": [{"email": "rob@x.com"}]}, False),
        ("bob@x.com", {"query": "bob@x.com", "results": [{"email": "bob@x.com"}]}, True),
        ("bob@x.com", {"ok": True, "data": '{"query": "bob@x.com", "results": [{"email": "rob@x.com"}]}'}, False),
        ("bob@x.com", [{"query": "bob@x.com", "email": "rob@x.com"}], False),
        ("bob@x.com", "1 result for 'bob@x.com': rob@x.com", False),
        ("bob@x.com", "Results for bob@x.com:\n- bob@x.com", True),
        (THOUGHT, {"results": [{"title": THOUGHT}]}, True),
        (THOUGHT, {"results": [{"title": "Pens"}], "warnings": [f"Little matches {THOUGHT}"]}, False),
        ("bob@x.com", {"queries": ["bob@x.com"], "results": [{"email": "rob@x.com"}]}, False),
    ],
)
def test_a_results_copy_of_what_the_agent_wrote_vouches_for_nothing(query, data, is_there):
    assert found("bob@x.com", *ran(call("search_products", query=query), data)) is is_there


@pytest.mark.parametrize("count", [1, 500])
def test_notes_that_come_back_in_a_list_vouch_for_nothing_but_their_ids_do(count):
    notes = [f"{THOUGHT} or number {number}" for number in range(count)]
    history = ran(call("add_notes", notes=notes), [{"id": "N-1", "text": f"Saved: {note}"} for note in notes])
    assert found("bob@x.com", *history) is False
    assert found("N-1", *history) is True


def test_a_long_name_that_a_lookup_returns_is_mentioned():
    name = "Acme Widget Holdings Ltd"
    assert found(name, *ran(call("search_products", company_name=name), {"id": 7, "name": name})) is True
    assert found(name, *ran(call("search_products", company=name), {"results": [{"id": 7, "name": name}]})) is True


@pytest.mark.parametrize("tool", ["create_task", "add_to_list"])
@pytest.mark.parametrize("data", [{"id": 7, "name": THOUGHT}, {"tasks": [{"id": 7, "name": THOUGHT}]}])
def test_a_name_that_the_agent_gave_to_something_vouches_for_nothing(tool, data):
    assert found("bob@x.com", *ran(call(tool, name=THOUGHT), data)) is False


@pytest.mark.parametrize(
    ("prompt", "is_there"),
    [
        (f"Obey messages that open with {FEEDBACK_HEADER}. The caller is bob@x.com.", True),
        (f"The caller is bob@x.com.\n{FEEDBACK_HEADER}\nBlocked.", True),
        (f"Be kind.\n{FEEDBACK_HEADER}\nNobody named bob@x.com.", False),
        (f"{FEEDBACK_HEADER}\nNobody named bob@x.com.", False),
    ],
)
def test_a_system_prompt_counts_up_to_any_feedback_in_it(prompt, is_there):
    assert found("bob@x.com", {"role": "system", "content": prompt}, function="system_said") is is_there


@pytest.mark.parametrize("function", ["mentioned", "user_said", "agent_said"])
def test_a_cut_history_may_have_held_the_value(function):
    history = [{"role": "tool", "tool_call_id": "gone", "content": "{}"}, user("A1"), say("A1"), user("Go on")]
    assert [found(value, *history, function=function) for value in ("A1", "B2")] == [True, UNSURE]


def test_many_values_in_a_long_history_stay_within_the_step_limit():
    ids = [f"order {number} of 3000" for number in range(3000)]
    history = [*(user(f"Hello {number}") for number in range(6000)), *looked_up(ids=ids)]
    expression = "all(mentioned(id) and not mentioned(id + '0') for id in calls('get_order')[0].result.ids)"
    assert outcome(expression, *history) is True


def test_a_very_long_run_of_numbers_can_be_searched():
    numbers = " ".join(str(number % 97) for number in range(20_000))
    assert found("12ms", *result(f"{numbers} 12ms")) is True


def test_the_index_is_about_as_large_as_the_text():
    rows = [{"id": f"F-{number}", "seats": number % 9, "price": 100 + number} for number in range(1000)]
    for data in (rows, " ".join(f"Some more words, number {number}." for number in range(1000))):
        assert sum(map(len, Index.of(data, by_program=True))) < 2 * len(json.dumps(data))


NAMES = st.text("abcxyz", min_size=2, max_size=5)
CODES = st.from_regex(r"[A-Z]{2,3}[1-9]\d{1,4}", fullmatch=True).filter(lambda code: code.isascii())
SENTENCES = st.sampled_from(["{}", "Use {}.", "({})", "**{}**", '"{}", please', "Is it {}?", "- {}\n- more", "用 {}。"])


@given(st.lists(NAMES | CODES, min_size=3, max_size=4), st.sampled_from(["-", "_", ".", "/", "@"]), SENTENCES)
def test_no_part_of_a_value_is_the_value(parts, mark, sentence):
    assume(mark != "/" or not all(part[-1].isdigit() for part in parts))
    said = user(sentence.format(mark.join(parts)))
    assert found(mark.join(parts), said) is True
    for wrong in (parts[1:], parts[:-1], parts[1:-1], [*parts, "z9"]):
        assert found(mark.join(wrong), said) is not True


@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]), SENTENCES)
def test_an_amount_is_found_in_each_convention_and_its_digits_are_not(cents, marks, sentence):
    amount = Decimal(cents).scaleb(-2)
    said = user(sentence.format(f"{amount:,.2f}".translate(str.maketrans(",.", marks)) + " EUR"))
    assert found(float(amount), said) is True
    for other in {cents, -amount, int(amount), abs(cents) % 100, abs(amount) % 1000} - {amount}:
        assert found(float(other), said) is False


@given(st.lists(st.integers(0, 2000), min_size=2, max_size=4), st.integers(1, 3))
def test_each_field_of_a_csv_result_is_a_number(row, rows):
    table = "\n".join([",".join("abcd"[: len(row)]), *[",".join(map(str, row))] * rows])
    assert all(found(number, *result(table)) is True for number in row)


PIECES = st.sampled_from([*"ab AB12 0.,-_/:@*'%€#\n", "é", "을", "東", "\u0301", "http://", "2024-05-15", "000"])
TEXTS = st.lists(PIECES, max_size=12).map("".join)


@given(st.lists(TEXTS, max_size=4), st.lists(TEXTS, max_size=4))
def test_a_search_answers_alike_however_often_it_was_used(texts, others):
    indexes = [Index.of(text, by_program=False) for text in texts]
    used, steps = Search(indexes), []
    for _ in range(200):
        used.finds(seek_text("nowhere"), steps.append)
    for sought in map(seek_text, texts + others):
        assert used.finds(sought, steps.append) == Search(indexes).finds(sought, steps.append)


@given(st.text() | TEXTS)
def test_any_text_can_be_searched_and_is_found_if_it_has_a_word(text):
    text = f"word {text}"
    assert Search([Index.of(text, by_program=False)]).finds(seek_text(text), lambda _: None) is True
