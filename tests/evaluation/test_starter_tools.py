import json

import pytest

from jevact_dsl.authoring.starter.tools import sort_tools
from jevact_dsl.conversation import read_tools


def kind_of(name, description="", arguments=(), beside=(), **further):
    schema = {"type": "object", "properties": {argument: {} for argument in arguments}}
    definitions = [{"name": name, "description": description, "inputSchema": schema, **further}]
    found = sort_tools(read_tools(definitions + [{"name": other} for other in beside]))
    [kind] = [kind for kind, names in found._asdict().items() if name in names]
    return kind


@pytest.mark.parametrize(
    "name",
    [
        "get_order",
        "getOrder",
        "GetRefundStatus",
        "list-open-tickets",
        "mcp__shop__get_transfer",
        "jira.search",
        "think",
    ],
)
def test_a_plain_lookup_is_a_read(name):
    assert kind_of(name) == "reads"


@pytest.mark.parametrize(
    "name",
    [
        *("get_or_create_user", "find_and_replace", "search_replace", "check_in", "check_out_book", "mark_as_read"),
        *("list_item_for_sale", "query", "frobnicate", "budget_set", "checkout", "getaway", "予約", "archive_list"),
        *("transfer_funds", "transfer_to_savings", "escalate_privileges", "delete.list", "send_list", "check_guest_in"),
    ],
)
def test_a_doubtful_name_is_a_write(name):
    assert kind_of(name) == "writes"


@pytest.mark.parametrize(
    ("description", "kind"),
    [
        ("Returns the next job and marks it as taken.", "writes"),
        ("Creates a new token.", "writes"),
        ("Pops the next job.", "writes"),
        ("Charges the card for a report.", "writes"),
        ("Fetches the next job. Removes it from the queue.", "writes"),
        ("Books and orders of a customer.", "reads"),
        ("Use this before you cancel an order.", "reads"),
    ],
)
def test_a_description_can_give_a_read_away(description, kind):
    assert kind_of("get_next", description) == kind


@pytest.mark.parametrize(("name", "argument"), [("fetch_rows", "sql"), ("fetch", "body"), ("list_flat", "price")])
def test_an_argument_can_give_a_read_away(name, argument):
    assert kind_of(name, arguments=[argument]) == "writes"


def test_hints_outweigh_names():
    assert kind_of("directory_tree", annotations={"readOnlyHint": True}) == "reads"
    assert kind_of("get_next_job", annotations={"readOnlyHint": False}) == "writes"


def test_a_prefix_that_a_family_of_tools_shares_is_skipped():
    family = ["slack_post_message", "slack_add_reaction"]
    assert kind_of("slack_list_channels", beside=family) == "reads"
    assert kind_of("slack_list_channels") == "writes"
    assert kind_of("empty_search_history", beside=["empty_trash", "empty_cart"]) == "writes"


@pytest.mark.parametrize(
    ("name", "description", "arguments", "kind"),
    [
        ("transfer_to_human", "", [], "handoffs"),
        ("escalate", "", [], "handoffs"),
        ("handOffToSupport", "", [], "handoffs"),
        ("transfer_to_desk", "Pass the user to a person.", ["summary"], "handoffs"),
        ("transfer_to_person", "", ["amount"], "writes"),
        ("transfer_to_account", "Moves the balance to another person's account.", ["iban"], "writes"),
    ],
)
def test_a_hand_off_passes_the_user_to_a_person(name, description, arguments, kind):
    assert kind_of(name, description, arguments) == kind


@pytest.mark.parametrize("domain", ["airline", "retail", "telecom"])
def test_the_benchmarks_tools_are_sorted_as_it_sorts_them(shared, domain):
    folder = shared / "corpus" / domain
    types = json.loads((folder / "tool_types.json").read_text())
    found = sort_tools(read_tools(json.loads((folder / "tools.json").read_text())))
    assert set(found.writes) == {name for name, kind in types.items() if kind == "WRITE"}
    assert found.handoffs == ["transfer_to_human_agents"]
