"""`jevact check`: judge the last message of a conversation."""

from typing import TYPE_CHECKING, Any

import click

from jevact_dsl.cli.audit_options import audit_options
from jevact_dsl.cli.decision_view import print_decision, print_explanation, print_states
from jevact_dsl.cli.gate_options import GateOptions, gate_options, now_option
from jevact_dsl.cli.output import format_option, say_json, warn
from jevact_dsl.cli.store_options import store_options
from jevact_dsl.conversation import read_conversation, read_request, read_tools, tool_entries
from jevact_dsl.errors import JudgeError
from jevact_dsl.files import parse_json, read_json
from jevact_dsl.gate import Decision
from jevact_dsl.language import load_policy

if TYPE_CHECKING:
    from jevact_dsl.store import Store

_EXIT_CODES = {"allow": 0, "block": 1, "hold": 4}


@click.command("check")
@click.argument("policy")
@click.argument("conversation")
@gate_options
@now_option
@click.option("--context", metavar="JSON", help="The facts that the policy's `context` declares.")
@store_options
@click.option(
    "--conversation", "conversation_id", metavar="ID", help="The conversation's id, under which the store remembers it."
)
@click.option("--approved", metavar="ID", multiple=True, help="A hold that a person has approved. May be repeated.")
@audit_options
@click.option("--explain", is_flag=True, help="Show the value of each part of each rule.")
@click.option("--show-state", is_flag=True, help="Show what the judge reads.")
@format_option
def command(
    policy: str,
    conversation: str,
    options: GateOptions,
    now: str | None,
    context: str | None,
    store: "Store | None",
    conversation_id: str | None,
    approved: tuple[str, ...],
    audit: str | None,
    audit_text: bool,
    save_proposals: str | None,
    explain: bool,
    show_state: bool,
    as_json: bool,
) -> None:
    """Judge the last message of a conversation.

    CONVERSATION (or - for standard input) is a JSON list of messages, or an object with `messages` and optionally
    `now`, `context` and `tools`. Exits with 0 if the message is allowed, 1 if it is blocked, 3 if the judge failed,
    and 4 if it is held for a person. With --store, an allowed call uses up its quotas and approvals, as if it ran.
    """
    origin = "standard input" if conversation == "-" else conversation
    body = read_json(conversation)
    request = read_request(body, origin)
    loaded = load_policy(policy, options.tools)
    if loaded.needs_tools and isinstance(body, dict) and tool_entries(body):
        loaded = loaded.with_tools(read_tools(body, origin), subset=True)
    read = read_conversation(request.messages)
    facts = request.context if context is None else parse_json(context, "--context")
    with options.gate_for_one_check(
        loaded, store=store, audit=audit, audit_text=audit_text, save_proposals=save_proposals
    ) as gate:
        decision = gate.check_conversation(
            read,
            now=now or request.now,
            context=facts,
            conversation_id=conversation_id,
            approved=approved,
            explain=explain or show_state,
        )
    if as_json:
        say_json(decision.to_dict() | _further(decision, explain, show_state))
    else:
        if show_state:
            print_states(decision)
        if explain:
            print_explanation(decision)
        print_decision(decision)
    if decision.judge_error:
        warn(f"error: the judge failed: {decision.judge_error}")
    raise SystemExit(JudgeError.exit_code if decision.judge_error else _EXIT_CODES[decision.verdict])


def _further(decision: Decision, explain: bool, show_state: bool) -> dict[str, Any]:
    further: dict[str, Any] = {}
    if explain:
        further["explanation"] = [entry.to_dict() for entry in decision.explanation]
    if show_state:
        further["states"] = {state.scope: state.text for state in decision.states}
    return further
