"""When the records that lists have shown are all of them."""

import pytest

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, ran, together

POLICY = """\
version: 1
reads: [list_tickets]
records:
  ticket:
    from: [list_tickets, create_ticket, close_*]
    each: result.tickets
    key: item.id
    shape: {id: str, status: str}
    %s
writes:
  create_ticket, close_*: {}
  reply:
    rules: {it: "%s"}
"""
TEXTS = ("customer_id", "status", "cursor", "after_id", "after", "token", "ticket_id", "subject")
ARGUMENTS = {name: {"type": "string"} for name in TEXTS} | {
    name: {"type": "integer"} for name in ("page", "offset", "limit")
}
TOOLS = [
    {"name": name, "input_schema": {"type": "object", "properties": ARGUMENTS}}
    for name in ("list_tickets", "create_ticket", "close_all", "close_ticket", "reply")
]


def passes(*steps, rule="len(ticket.all) < 9", paged=False):
    policy = parse_policy(POLICY % ("more_if: result.has_more" if paged else "", rule), "policy.yaml", TOOLS)
    return Gate(policy, "none").check([*(message for step in steps for message in step), call("reply")]).allowed


def page_of(ids, more=False, status="open", **others):
    return {"tickets": [{"id": id_, "status": status} for id_ in ids], "has_more": more, **others}


def listed(ids, more=False, **arguments):
    return answered(page_of(ids, more), **arguments)


def answered(result, **arguments):
    return ran(call("list_tickets", **arguments), result)


def created(**arguments):
    return ran(call("create_ticket", **arguments), "Created ticket B")


def test_what_a_write_made_is_seen_once_the_lists_are_read_again():
    assert not passes(listed("A"), created())
    assert passes(listed("A"), created(), listed("AB"))
    assert passes(created(), listed("AB", status="open"))
    assert passes(listed("A", status="open"), created(), listed("AB"))
    assert not passes(listed("A", status="open"), created(), listed("", status="closed"))
    assert not passes(created(customer_id="c"), listed("", customer_id="d"))


def test_a_failed_list_is_made_good_by_one_that_covers_it():
    assert passes(answered("Error: busy", status="open"), listed("A"))
    assert not passes(listed("A"), answered("Error: busy", status="open"))
    assert not passes(answered("Error: busy", status="open"), listed("A", status="closed"))
    assert not passes(answered("Error: busy"), listed("A", status="open"))
    assert not passes(answered("Error: busy", page=2), listed("A"))


def test_a_list_with_a_refused_argument_is_made_good_by_correcting_it():
    refused = answered("Error: status must be one of open, closed", status="active", customer_id="c")
    assert not passes(refused)
    assert passes(refused, listed("A", status="open", customer_id="c"))
    assert not passes(refused, listed("A", status="open", customer_id="d"))
    assert passes(answered({"ok": False, "error": "invalid_cursor"}, cursor="x"), listed("A"))


def test_a_write_by_a_filter_outdates_every_record_and_one_by_a_key_does_not():
    before, rule = listed("A", customer_id="c"), "ticket('A').status == 'open'"
    closed = ran(call("close_all", customer_id="c"), {"success": True})
    assert not passes(before, closed, rule=rule)
    assert passes(before, closed, listed("A", customer_id="c"), rule=rule)
    assert passes(before, ran(call("close_ticket", ticket_id="Z"), {"success": True}), rule=rule)


WHOLE = {
    "numbers": [listed("A", True), listed("B", True, page=2), listed("C", page=3)],
    "numbers from 0": [listed("A", True, page=0), listed("B", page=1)],
    "out of order": [ran(together(*(call("list_tickets", page=n) for n in (2, 1))), page_of("B"), page_of("A", True))],
    "offsets": [listed("AB", True, offset=0), listed("C", offset=2)],
    "the last id": [listed("A", True), listed("B", after_id="A")],
    "a cursor in a link": [answered(page_of("A", True, next="/t?cursor=c%3D")), listed("B", cursor="c=")],
    "a date as a filter": [listed("A", after="2024-05-01")],
    "a date as a cursor": [answered(page_of("A", True, last="2024-05-01")), listed("B", after="2024-05-01")],
    "a credential": [listed("A", True, token="secret"), listed("B", token="secret", page=2)],
    "nothing found": [answered("No tickets found")],
    "nothing more found": [listed("A", True), answered("Error: 404 Not Found", page=2)],
    "a page numbered like its one item": [listed("1", True), listed("2", page=2)],
    "a filter like its one item": [listed("7", customer_id="7")],
    "a gap that was filled": [listed("A", True), listed("C", page=3), listed("B", True, page=2)],
}
PARTIAL = {
    "the first alone": [listed("A", True)],
    "a later one alone": [listed("A", page=5)],
    "a gap in numbers": [listed("A", True, page=1), listed("", page=9)],
    "a gap in offsets": [listed("AB", True), listed("", offset=3)],
    "another size": [listed("A", True, limit=1), listed("", page=2, limit=50)],
    "an invented cursor": [listed("A", True), listed("", after_id="Z")],
    "begun again": [listed("A", True), listed("B", page=2), listed("A", True)],
    "another list": [listed("A", True), listed("A", status="open")],
}


@pytest.mark.parametrize("name", WHOLE | PARTIAL)
def test_a_list_is_whole_when_its_pages_run_from_the_first_to_the_last(name):
    assert passes(*(WHOLE | PARTIAL)[name], paged=True) is (name in WHOLE)


def test_a_paged_list_that_was_never_read_is_not_empty():
    assert not passes(paged=True)
    assert not passes(answered(page_of("A"), ticket_id="A"), paged=True)
    assert passes(listed("AB"), answered(page_of("A"), ticket_id="A"), paged=True)


MOVES = {
    "to a later page": [listed("AB", True), listed("BC", page=2), listed("ZA", True), listed("BC", page=2)],
    "to an earlier page": [listed("A", True), listed("BC", page=2), listed("AB", True), listed("C", page=2)],
    "to another filter": [
        *(listed("B", status="open"), answered(page_of("B", status="held"), status="held")),
        listed("", status="open"),
    ],
    "off a full page": [listed("AB", limit=2), listed("ZAB", limit=9), listed("ZA", limit=2)],
}


@pytest.mark.parametrize("steps", MOVES.values(), ids=MOVES)
def test_a_record_that_moves_within_a_list_is_kept(steps):
    assert passes(*steps, rule="'B' in [t.id for t in ticket.all]", paged=True)


def test_a_record_that_a_wider_list_no_longer_has_is_gone():
    assert passes(listed("AB"), listed("B", status="open"), listed("A"), rule="len(ticket.all) == 1")


@pytest.mark.parametrize("wider", [{}, {"status": "all"}, {"subject": "late"}, {"page": 2}])
def test_a_record_that_has_left_a_filter_is_not_as_another_list_showed_it(wider):
    steps = listed("B", status="open"), listed("B", **wider), listed("", status="open")
    assert not passes(*steps, rule="ticket('B').status == 'open'")
    assert not passes(*steps, rule="all(t.id != 'B' for t in ticket.all)")
    assert passes(*steps, answered(page_of("B", status="held"), **wider), rule="ticket('B').status == 'held'")


def test_a_record_is_gone_from_a_page_with_room_for_it():
    assert passes(listed("AB", limit=50), listed("AB", limit=20), listed("A", limit=50), rule="len(ticket.all) == 1")


def test_a_failed_lookup_of_one_record_takes_nothing_from_another_tools_list():
    text = (POLICY % ("", "len(ticket.all) == 1")).replace("[list_tickets", "[get_ticket, list_tickets")
    gate = Gate(parse_policy(text, "policy.yaml", [*TOOLS, TOOLS[0] | {"name": "get_ticket"}]), "none")
    mistyped = ran(call("get_ticket", ticket_id="Z"), "Error: malformed id")
    assert gate.check([*listed("A"), *mistyped, call("reply")]).allowed
    assert not gate.check([*mistyped, call("reply")]).allowed


def test_one_record_may_come_from_a_paged_list_and_from_a_lookup():
    more = "more_if: coalesce(result.next_token, '') != ''"
    text = (POLICY % (more, "len(ticket.all) == 2 and ticket('A').status == 'held'")).replace(
        "each: result.tickets", "each: coalesce(result.tickets, [result.ticket])"
    )
    tools = [*TOOLS, TOOLS[0] | {"name": "get_ticket"}]
    gate = Gate(parse_policy(text.replace("[list_tickets", "[get_ticket, list_tickets"), "policy.yaml", tools), "none")
    first, last = answered(page_of("A", next_token="t2")), answered(page_of("B"), cursor="t2")
    lookup = ran(call("get_ticket", ticket_id="A"), {"ticket": {"id": "A", "status": "held"}})
    assert gate.check([*first, *last, *lookup, call("reply")]).allowed
    assert not gate.check([*first, *lookup, call("reply")]).allowed


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ({"ticket_id": "Z"}, "Ticket Z not found"),
        ({"subject": "late"}, page_of("A")),
        ({"subject": "late"}, page_of("")),
        ({"ids": ["A", "B"]}, page_of("AB")),
    ],
)
def test_no_lookup_stands_for_a_paged_list(arguments, result):
    text = POLICY % ("more_if: result.has_more", "len(ticket.all) < 9")
    tools = [*TOOLS, {"name": "get_ticket", "input_schema": {"properties": {name: {} for name in arguments}}}]
    gate = Gate(parse_policy(text.replace("[list_tickets", "[get_ticket, list_tickets"), "policy.yaml", tools), "none")
    lookup = ran(call("get_ticket", **arguments), result)
    assert not gate.check([*lookup, call("reply")]).allowed
    assert gate.check([*listed("AB"), *lookup, call("reply")]).allowed


def test_a_lookup_that_takes_a_page_stands_for_no_list():
    text = POLICY % ("more_if: coalesce(result.has_more, false)", "len(ticket.all) < 9")
    tools = [*TOOLS, {"name": "get_ticket", "input_schema": {"properties": {"number": {}, "page": {}}}}]
    gate = Gate(parse_policy(text.replace("[list_tickets", "[get_ticket, list_tickets"), "policy.yaml", tools), "none")
    for page in (1, 2):
        lookup = ran(call("get_ticket", number="A", page=page), page_of("A"))
        assert not gate.check([*lookup, call("reply")]).allowed
        assert gate.check([*listed("AB"), *lookup, call("reply")]).allowed
