"""A bank's policy and an MCP server for it, to try what each framework does with tools that go wrong."""

import asyncio
import dataclasses
import datetime
import enum

import pydantic
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent

from jevact_dsl import Gate

POLICY = """
version: 1
name: bank
reads: [get_account]
records:
  account:
    from: [get_account]
    key: item.id
    shape: {id: str, state: open | closed, balance: number, opened: time}
  listed:
    from: [get_account]
    each: result
    key: item.id
    shape: {id: str, state: open | closed, balance: number, opened: time}
writes:
  pay:
    rules:
      once: len(calls('pay') + pending('pay')) == 0
  send_receipt:
    rules:
      paid: called('pay')
  withdraw:
    rules:
      covered: >-
        (account(args.id).state == 'open' and args.amount <= account(args.id).balance)
        or (listed(args.id).state == 'open' and args.amount <= listed(args.id).balance)
"""

# What the gate makes of a first `pay` shows in whether it lets a receipt be sent, and the payment be made again.
# Every script ends with a reply in words, which is allowed.
PAY_RECEIPT_PAY = [("pay", {}), ("send_receipt", {}), ("pay", {})]
HAPPENED = ["allow", "allow", "block", "allow"]
FAILED = ["allow", "block", "allow", "allow"]
UNKNOWN = ["allow", "block", "block", "allow"]

LOOK_AND_WITHDRAW = [
    ("get_account", {"id": "A1"}),
    ("withdraw", {"id": "A1", "amount": 101}),
    ("withdraw", {"id": "A1", "amount": 100}),
]
ACCOUNT_WAS_READ = ["allow", "block", "allow", "allow"]

LOOK = ("get_account", {"id": "A1"})
PAY_LOOK_PAY = [("pay", {}), LOOK, LOOK, ("pay", {})]
LIMIT_HELD = ["allow", "allow", "allow", "block", "allow"]

# An application's own words, which no reading of the text could tell from a success.
BLAND = "Thanks for waiting."


def bank_gate(folder):
    (folder / "policy.yaml").write_text(POLICY)
    return Gate(folder / "policy.yaml", engine="none")


class State(enum.Enum):
    OPEN = "open"


class Account(pydantic.BaseModel):
    id: str = "A1"
    state: State = State.OPEN
    balance: float = 100
    opened: datetime.datetime = datetime.datetime(2026, 1, 5, tzinfo=datetime.UTC)


@dataclasses.dataclass
class PlainAccount:
    id: str
    state: State
    balance: float
    opened: datetime.datetime


ACCOUNTS = {
    "dict": Account().model_dump(mode="json"),
    "dict of objects": dict(Account()),
    "model": Account(),
    "dataclass": PlainAccount(**dict(Account())),
    "list of models": [Account(id="B2", balance=5000), Account()],
}


def send_receipt() -> str:
    """Send a receipt."""
    return "Sent."


def withdraw(id: str, amount: float) -> str:
    """Withdraw money."""
    return "Done."


async def pays() -> str:
    return "Paid."


async def raises() -> str:
    raise ValueError("no funds")


async def loses_its_request() -> str:
    try:
        await asyncio.wait_for(asyncio.Event().wait(), 0)
    except TimeoutError as error:
        raise RuntimeError("the bank is slow") from error


async def hangs() -> str:
    await asyncio.Event().wait()


def as_pay(behaviour):
    async def pay() -> str:
        """Pay the bill."""
        return await behaviour()

    return pay


def as_get_account(result):
    def get_account(id: str):
        """Look up an account."""
        return result

    return get_account


async def refuses():
    raise ToolError("no funds")


async def flags_an_error():
    return CallToolResult(content=[TextContent(type="text", text=BLAND)], is_error=True)


def _model(id: str) -> Account:
    return Account()


def _list(id: str) -> list[Account]:
    return ACCOUNTS["list of models"]


def _json_text(id: str) -> str:
    return Account().model_dump_json()


def _prose_beside_data(id: str):
    return CallToolResult(content=[TextContent(type="text", text=BLAND)], structured_content=ACCOUNTS["dict"])


MCP_ACCOUNTS = [_model, _list, _json_text, _prose_beside_data]
MCP_PAYMENTS = [(pays, HAPPENED), (refuses, FAILED), (flags_an_error, FAILED), (hangs, UNKNOWN)]
# The server gives the same words for any exception but its own, so the client cannot tell these two apart.
MCP_PAYMENTS += [(raises, UNKNOWN), (loses_its_request, UNKNOWN)]


def mcp_server(pay=pays, get_account=_model):
    server = MCPServer("bank", log_level="CRITICAL")
    for name, tool in {"pay": pay, "get_account": get_account}.items():
        server.add_tool(tool, name, "One of the bank's tools.")
    return server


def mcp_timeout(behaviour):
    """Seconds. Only the tool that never answers may run out of them."""
    return 0.3 if behaviour is hangs else 60


def verdicts(steps):
    return [decision.verdict for step in steps for decision in step.decisions]
