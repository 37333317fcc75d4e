"""Requests in which a checked call would be out of the gate's reach. They are refused before the model is called."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.gate.checks import CHECKS
from jevact_dsl.language import Policy

_HIDDEN_HISTORY = "keeps the history on the provider's server, where the gate can neither read it nor discard a draft"
_REASONS = {
    "previous_response_id": f"{_HIDDEN_HISTORY}; send the whole conversation instead",
    "conversation": f"{_HIDDEN_HISTORY}; send the whole conversation instead",
    "thread": f"{_HIDDEN_HISTORY}; send the whole conversation instead",
    "background": "returns before the model has proposed anything; leave it out",
}
# How the types of the built-in tools begin, in the APIs of OpenAI and Anthropic, that the provider runs by itself.
_HOSTED = ("web_search", "web_fetch", "file_search", "code_interpreter", "code_execution", "image_generation")


def refuse_ungateable(parameters: Mapping[str, Any], policy: Policy) -> None:
    """`parameters` are those of a request to OpenAI's, Anthropic's or Google's API."""
    parameters = {**parameters, **(parameters.get("extra_body") or {})}
    for name, reason in _REASONS.items():
        if parameters.get(name):
            raise InputError(f"`{name}` {reason}")
    if parameters.get("n") not in (None, 1):
        raise InputError("the gate judges one proposal at a time; leave out `n`")
    # In the Responses API, items of the input can add tools too.
    items = parameters.get("input")
    holders = [parameters, *(items if isinstance(items, list) else ())]
    lists = (holder["tools"] for holder in holders if isinstance(holder, dict) and holder.get("tools"))
    tools = [tool for listed in lists for tool in listed if isinstance(tool, (dict, Mapping))]
    for tool in tools:
        kind = tool.get("type")
        if kind == "mcp":
            refuse_remote_writes(tool.get("server_label"), _run_without_approval(tool), policy)
        elif kind == "mcp_server":
            allowed = [name for group in tool.get("allowed_tools") or () for name in group.get("tools") or ()]
            refuse_remote_writes(tool.get("name"), allowed or None, policy)
        elif str(kind).startswith(_HOSTED):
            refuse_hosted_read(str(tool.get("name") or kind), policy)
    for server in parameters.get("mcp_servers") or ():
        refuse_remote_writes(server.get("name"), _enabled(server, tools), policy)


def refuse_streamed_text(policy: Policy) -> None:
    """Text can go out before it is judged only under a policy that never blocks text."""
    for check in CHECKS.values():
        if name := check.setting_that_gates_text(policy):
            raise InputError(
                f"text cannot be streamed under {policy.name}, whose `{name}` checks it before it goes out"
            )


def refuse_remote_writes(server: Any, tools: Collection[str] | None, policy: Policy) -> None:
    """`tools` are those of an MCP server that the provider runs by itself. None stands for all."""
    if tools is None or not policy.reads.issuperset(tools):
        raise InputError(
            f"the provider would run tools of the MCP server {server!r} before the gate sees the calls; "
            "allow only tools that the policy lists under `reads`, require approval, or call the server yourself"
        )
    for tool in tools:
        refuse_hosted_read(tool, policy)


def refuse_hosted_read(tool: str, policy: Policy) -> None:
    """A read that the provider runs by itself must have no rules, since it has run before the gate sees the call."""
    # A glob stays one where it has matched none of the request's tools.
    if any(tool == name or fnmatchcase(tool, name) for name in policy.read_rules):
        raise InputError(
            f"the provider would run {tool!r} before the gate sees the call, and the policy has rules for it; "
            "leave the tool out, require approval for it, or run it yourself"
        )


def _run_without_approval(tool: Mapping[str, Any]) -> Collection[str] | None:
    approval = tool.get("require_approval") or "always"
    if isinstance(approval, Mapping):
        never = approval.get("never")
        unapproved = _names(never) if never else ()
    else:
        unapproved = () if approval == "always" else None
    return _names(tool.get("allowed_tools")) if unapproved is None else unapproved


def _names(selection: Any) -> Collection[str] | None:
    """A filter on `read_only` alone rests on the server's word, so it stands for any tool."""
    return (selection.get("tool_names") if isinstance(selection, Mapping) else selection) or None


def _enabled(server: Mapping[str, Any], tools: Iterable[Mapping[str, Any]]) -> Collection[str] | None:
    """Anthropic has no approvals, and two ways to narrow a server's tools."""
    for toolset in tools:
        if toolset.get("type") == "mcp_toolset" and toolset.get("mcp_server_name") == server.get("name"):
            if (toolset.get("default_config") or {}).get("enabled") is not False:
                return None
            return [name for name, config in (toolset.get("configs") or {}).items() if config.get("enabled")]
    configuration = server.get("tool_configuration") or {}
    return () if configuration.get("enabled") is False else _names(configuration.get("allowed_tools"))
