"""What goes into a store comes out again, until it expires."""

import logging
import uuid
from collections import Counter
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.errors import InputError
from jevact_dsl.store import HoldNotPendingError, Store, UnknownHoldError
from tests.store.helpers import DAY, add_hold, reserve, save, use_hold, used

TABLES = ("turns", "counters", "reservations", "returns", "holds")


def test_turns_are_changed_cut_and_kept_across_a_restart(store, open_store, location):
    assert (store.head("c1"), store.turns("c1")) == (None, (None, []))
    save(store, "c1", *"abcdefghijkl")
    save(store, "c2", "other")
    with store.transaction(["c1"]) as transaction:
        transaction.save_turns("c1", "second", {1: "B"}, 11)
        assert transaction.turns("c1") == ("second", list("aBcdefghijk"))
    store.close()
    again = open_store(location)
    assert (again.head("c1"), again.turns("c1")) == ("second", ("second", list("aBcdefghijk")))
    assert again.turns("c2") == ("head", ["other"])


def test_a_transaction_that_raises_changes_nothing(store):
    with pytest.raises(KeyError), store.transaction(["c1", "q"]) as transaction:
        transaction.save_turns("c1", "head", {0: "a"}, 1)
        transaction.reserve("r1", "q", "refund", Decimal(5), 1.0, None)
        raise KeyError
    assert (store.head("c1"), used(store)) == (None, {})


def test_any_text_comes_back_as_it_was(store):
    long = "".join(uuid.uuid4().hex for _ in range(3000))
    for text in ["", "a\0b", "a\0c", "\ud800", "\ud83d\ude00", "😀", "100%s ? '; --", long]:
        save(store, text, text, head=text)
        reserve(store, text, 1, counter=text, tool=text)
        fields = dict.fromkeys(["call_key", "scope", "conversation", "policy", "rule", "tool", "message"], text)
        add_hold(store, text, arguments={text: [text, 10**30, 0.1]}, **fields)
        hold = store.deny(text, reason=text, by=text)
        assert store.turns(text) == (text, [text])
        assert used(store, text) == {text: 1}
        assert {getattr(hold, name) for name in [*fields, "id", "reason", "decided_by"]} == {text}
        assert hold.arguments == {text: [text, 10**30, 0.1]}
        with store.transaction() as transaction:
            assert (transaction.reserved(text), transaction.holds_for(text, [text])) == ({text}, [hold])


def test_users_data_stays_out_of_the_debug_log(store, caplog):
    with caplog.at_level(logging.DEBUG):
        save(store, "c1", "my card is 4242")
    assert "4242" not in caplog.text


def test_amounts_are_exact(store):
    for number, amount in enumerate(["0.1", "0.2", "1e40"]):
        reserve(store, f"r{number}", amount)
    assert used(store) == {"refund": Decimal(f"{10**40}.3")}
    store.give_back("r2")
    assert used(store) == {"refund": Decimal("0.3")}


@pytest.mark.parametrize("amount", ["-1", "NaN", "Infinity"])
def test_an_amount_that_would_spoil_the_sum_is_refused(amount):
    with pytest.raises(InputError, match="amount"):
        reserve(Store.temporary(), "r1", amount)


TIMES = st.integers(0, 6).map(lambda number: 1.7e9 + number / 3)
NAMES = st.sampled_from("abc")
ACTIONS = st.one_of(
    st.tuples(st.just("reserve"), NAMES, st.sampled_from("xy"), NAMES, st.decimals(0, 9, places=2), TIMES),
    st.tuples(st.just("give_back"), NAMES),
    st.tuples(st.just("used"), st.sampled_from("xy"), st.none() | TIMES),
)


def test_running_totals_equal_a_plain_sum(store):
    @settings(max_examples=40)
    @given(st.lists(st.lists(ACTIONS, min_size=1, max_size=6), min_size=2, max_size=6))
    def run(transactions):
        fresh = uuid.uuid4().hex
        rows = {}
        for actions in [*transactions, [("used", counter, since) for counter in "xy" for since in (1.7e9 + 1, None)]]:
            with store.transaction([fresh + "x", fresh + "y"]) as transaction:
                for action in actions:
                    match action:
                        case ("reserve", name, counter, tool, amount, at):
                            assert transaction.reserved(fresh + name) == {fresh + c for n, c in rows if n == name}
                            if (name, counter) not in rows:
                                transaction.reserve(fresh + name, fresh + counter, tool, amount, at, None)
                                rows[name, counter] = tool, amount, at
                        case ("give_back", name):
                            transaction.give_back(fresh + name)
                            rows = {pair: row for pair, row in rows.items() if pair[0] != name}
                        case ("used", counter, since):
                            expected = Counter()
                            for (_, c), (tool, amount, at) in rows.items():
                                if c == counter and (since is None or at > since):
                                    expected[tool] += amount
                            assert transaction.used(fresh + counter, since) == +expected

    run()


def test_a_hold_is_decided_once_and_used_once(store):
    for id in ("h1", "h2", "h3"):
        add_hold(store, id, conversation=f"of {id}")
    assert store.approve("h1", by="ann").decided_by == "ann"
    assert store.deny("h2", reason="Too much.").reason == "Too much."
    assert [hold.id for hold in store.holds()] == ["h3"]
    assert [hold.status for hold in store.holds(None, limit=2)] == ["approved", "denied"]
    assert [hold.id for hold in store.holds(None, conversation="of h2")] == ["h2"]
    assert [use_hold(store, id) for id in ("h1", "h1", "h2", "h3", "h4")] == [True, False, False, True, False]
    for id, standing in [("h1", "used"), ("h2", "denied")]:
        with pytest.raises(HoldNotPendingError, match=f"has already been {standing}"):
            store.approve(id)
    with pytest.raises(UnknownHoldError, match="no hold 'h4'"):
        store.deny("h4")


def test_holds_are_found_by_call_and_scope(store):
    add_hold(store, "h1", scope="b")
    add_hold(store, "h2", scope="other")
    add_hold(store, "h3", call_key="refund 350", scope="a")
    add_hold(store, "h0", scope="a")
    with store.transaction() as transaction:
        assert [hold.id for hold in transaction.holds_for("refund 250", ["a", "b"])] == ["h1", "h0"]


def test_a_hold_expires_by_the_hours_of_the_store_that_made_it(open_store, location, later):
    agents, persons = open_store(location, hold_hours=2), open_store(location)
    add_hold(agents, "h1")
    add_hold(agents, "h2")
    later(hours=1.5)
    approved = persons.approve("h1")
    assert abs(approved.expires - approved.decided - timedelta(hours=2)) < timedelta(seconds=1)
    later(hours=1)
    assert [hold.status for hold in persons.holds(None)] == ["approved", "expired"]
    assert (persons.holds(), [hold.id for hold in persons.holds("expired")]) == ([], ["h2"])
    with pytest.raises(HoldNotPendingError, match="has expired"):
        persons.approve("h2")
    later(hours=1.5)
    assert not use_hold(agents, "h1")
    with agents.transaction() as transaction:
        assert transaction.holds_for("refund 250", ["c1"]) == []


def test_a_conversation_expires_whole_and_a_change_renews_it(open_store, location, later):
    store = open_store(location, keep_days=1)
    save(store, "idle", "a", "b")
    save(store, "busy", "a", "b")
    later(hours=20)
    with store.transaction(["busy"]) as transaction:
        transaction.save_turns("busy", "next", {2: "c"}, 3)
    later(hours=20)
    assert (store.head("idle"), store.turns("idle")) == (None, (None, []))
    store.ping()
    assert store.turns("busy") == ("next", ["a", "b", "c"])


def test_ordinary_use_deletes_expired_rows_a_few_at_a_time(open_store, location, later, sql):
    store = open_store(location, keep_days=1)
    with store.transaction(["q"]) as transaction:
        for number in range(250):
            transaction.reserve(f"r{number}", "q", "refund", Decimal(1), later.time(), 60)
    reserve(store, "month", 1000, window=30 * DAY)
    reserve(store, "for ever", 7, counter="lifetime")
    reserve(store, "returned", 1, counter="other", window=60)
    store.give_back("returned")
    save(store, "c1", "a")
    add_hold(store)
    later(hours=25)
    store.ping()
    assert 1000 < used(store)["refund"] < 1250
    store.ping()
    assert used(store) == {"refund": 1000}
    later(hours=30 * 24)
    assert used(store, "lifetime") == {"refund": 7}
    rows = {table: sql(f"SELECT COUNT(*) FROM jevact_{table}")[0][0] for table in TABLES}
    assert rows == dict.fromkeys(TABLES, 0) | {"counters": 1, "reservations": 1}


def test_forgetting_leaves_quota_amounts_and_other_conversations(store):
    for conversation in ("c1", "c2"):
        save(store, conversation, "a")
        add_hold(store, f"hold of {conversation}", conversation=conversation)
    add_hold(store, "alone", conversation="c3")
    reserve(store, "r1", 5)
    assert [store.forget(conversation) for conversation in ("c1", "c1", "c3")] == [True, False, True]
    assert (store.turns("c1"), store.turns("c2")) == ((None, []), ("head", ["a"]))
    assert [hold.id for hold in store.holds(None)] == ["hold of c2"]
    assert used(store) == {"refund": 5}


@pytest.mark.parametrize("setting", ["keep_days", "hold_hours"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_time_that_makes_no_sense_is_refused(setting, value, tmp_path):
    with pytest.raises(InputError, match=setting):
        Store(tmp_path / "jevact.db", **{setting: value})
