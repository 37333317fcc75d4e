"""Results as frameworks send them: Python's own text, MCP's wrapper, and a block for each item."""

import asyncio
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from jevact_dsl.conversation import read_conversation
from jevact_dsl.testing import call, ran
from tests.support.shop import ORDER, looked_up, outcome


def value_of(content):
    sent, result = ran(call("get"), "")
    return read_conversation([sent, result | {"content": content}]).turns[-1].result.value


class Status(Enum):
    OPEN = "open"


@dataclass
class Line:
    sku: str
    price: Decimal


class Order(BaseModel):
    id: UUID
    status: Status
    note: str | None
    day: date
    placed: datetime
    lines: list[Line]


@pytest.mark.parametrize("write", [str, repr, lambda order: str(order.model_dump())])
@pytest.mark.parametrize(
    "placed",
    [
        "2025-03-09T18:00:00Z",
        "2025-03-09T18:00:00-05:00",
        datetime(2025, 3, 9, 18),
        datetime(2025, 3, 9, 18, tzinfo=UTC),
        datetime(2025, 3, 9, 18, tzinfo=timezone(timedelta(hours=-5))),
        datetime(2025, 3, 9, 18, tzinfo=ZoneInfo("Asia/Tokyo")),
    ],
)
def test_a_model_reads_as_its_json_does(write, placed):
    note = """it's "x" y=1 <A.B: 2> \\ é"""
    order = Order(
        id=UUID(int=1), status="open", note=note, day="2025-03-01", placed=placed, lines=[Line("pen", Decimal(2))]
    )
    assert value_of(write(order)) == order.model_dump(mode="json") | {"placed": order.placed.isoformat()}


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(JSON)
def test_a_dict_reads_as_its_json_does(value):
    assert value_of(str({"row": value})) == {"row": value}


@pytest.mark.filterwarnings("error")
@given(st.text("[]{}()'\"\\,:=.<> \n#a1-_x", max_size=20))
def test_any_text_is_read_without_an_error_or_a_warning(text):
    json.dumps(value_of(text))


@pytest.mark.parametrize(
    "text",
    ["(3)", "status=ok", "{'a': 1", "{'a': [1, ...]}", "print('x')", "ValueError('x')", "[cleared]", "[" * 300 + "'"],
)
def test_other_text_stays_text(text):
    assert value_of(text) == text


@pytest.mark.parametrize(
    "odd",
    [
        *("<Customer: Bob>", "<app.Customer object at 0x7f00>", "<QuerySet [<Tag: it's>]>", "b'\\x00'", "range(0, 3)"),
        "datetime.datetime(2024, 5, 1, 0, 0, tzinfo=tzlocal())",
        "[datetime.datetime(2024, 1, 1, tzinfo=ZoneInfo(key='America'))]",
    ],
)
def test_one_odd_field_does_not_cost_the_record(odd):
    value = value_of(f"{str(ORDER)[:-1]}, 'odd': {odd}}}")
    assert value == ORDER | {"odd": value["odd"]}


@pytest.mark.parametrize(("zone", "offset"), [("<UTC>", "+00:00"), ("tzoffset(None, 3600)", "+01:00")])
def test_the_zones_of_other_libraries(zone, offset):
    assert value_of(f"[datetime.datetime(2024, 5, 1, 0, 0, tzinfo={zone})]") == [f"2024-05-01T00:00:00{offset}"]


def test_a_zone_that_names_a_folder_stays_text():
    text = "[datetime.datetime(2024, 1, 1, tzinfo=ZoneInfo(key='America'))]"
    assert value_of(text) == text


def test_results_of_a_real_mcp_server():
    server = pytest.importorskip("mcp.server.mcpserver").MCPServer("shop")

    @server.tool()
    def as_text() -> str:
        return json.dumps(ORDER)

    @server.tool()
    def as_list() -> list[dict]:
        return [ORDER, ORDER]

    @server.tool()
    def own_field() -> dict[str, int]:
        return {"result": 5}

    for tool, expected in {"as_text": ORDER, "as_list": [ORDER, ORDER], "own_field": {"result": 5}}.items():
        result = asyncio.run(server.call_tool(tool, {})).model_dump(by_alias=True, exclude_none=True, mode="json")
        assert value_of(result) == value_of(json.dumps(result)) == value_of(result["content"]) == expected


def test_a_list_of_one_that_came_as_one_block():
    records = "records:\n  order: {from: get_order, each: result, key: item.id, shape: {id: str, total: number}}\n"
    assert outcome("len(order.all) == 1", *looked_up(), records=records) is True


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: {"result": x},
        lambda x: {"status": "ok", "data": x},
        json.dumps,
        lambda x: [x],
        lambda x: {"result": json.dumps(x)},
        lambda x: {"statusCode": 200, "headers": {}, "body": json.dumps(x)},
    ],
)
def test_a_record_is_found_inside_a_common_envelope(wrap):
    history = ran(call("get_order", order_id="A-100"), json.dumps(wrap(ORDER)))
    assert outcome("order('A-100').total == 30.3", *history) is True


@pytest.mark.parametrize("status", ["Open", "OPEN", " open"])
def test_an_enum_in_another_letter_case(status):
    assert outcome("order('A-100').status == 'open'", *looked_up(status=status)) is True
