"""What a call of a list asks for: which records, and which page of them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jevact_dsl.conversation import ToolCall
from jevact_dsl.language.policy.toolbox import Toolbox

Filters = frozenset[tuple[str, str]]
"""Arguments by name, each with its value as JSON."""

_POSITION = re.compile(
    r"(next|start|starting|ending|exclusive|page|continuation|pagination){0,3}"
    r"(cursor|page|token|offset|skip|after|before|marker|start|startat|startindex|startkey|pagenumber|pagenum|continue)"
    r"|(after|before|since|last|max|min)id"
)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d|1\d{9}\b")  # A date, or seconds since 1970
_SIZE = re.compile(r"limit|top|first|size|pagesize|perpage|max(results|items|keys)")


def is_page_position(argument: str) -> bool:
    """Whether an argument is named like one that says where a page starts, such as `cursor` or `offset`."""
    return bool(_POSITION.fullmatch(letters_of(argument)))


def is_page_size(argument: str) -> bool:
    return bool(_SIZE.fullmatch(letters_of(argument)))


def is_full(call: ToolCall, length: int) -> bool:
    """Whether a page has as many items as the call asked for, so that others may not have fitted."""
    return any(is_page_size(name) and str(size) == str(length) for name, size in call.arguments.items())


def letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def positions_of(call: ToolCall, toolbox: Toolbox) -> dict[str, Any]:
    """The arguments by which the call asks for a later page than the first."""
    return {
        name: value
        for name, value in call.arguments.items()
        if _says_where(name, value)
        and str(value) not in ("None", "", "*", "0", str(first_position(name, call, toolbox)))
    }


def _says_where(argument: str, value: Any) -> bool:
    """`after` with a date is more often a filter, and a plain `token` a credential."""
    return is_page_position(argument) and argument != "token" and not _MOMENT.match(str(value))


def first_position(argument: str, call: ToolCall, toolbox: Toolbox) -> int:
    """Pages count from 1 and offsets from 0, unless the tool's schema has another default."""
    default = toolbox.argument_type([call.name]).defaults.get(argument)
    return default if type(default) is int else int("page" in argument.lower())


def filters_of(call: ToolCall, toolbox: Toolbox) -> Filters:
    """The arguments that choose the records, with the defaults of those that were left out."""
    arguments = {**toolbox.argument_type([call.name]).defaults, **call.arguments}
    return frozenset(
        (name, json.dumps(value, sort_keys=True, default=str))
        for name, value in arguments.items()
        if value is not None and not (_says_where(name, value) or is_page_size(name))
    )


def covers(wider: Filters, narrower: Filters) -> bool:
    """Whether one list holds all that another would. A switch such as `include_closed` may add records."""
    return wider <= narrower and all(value not in ("true", "false", '"all"') for _, value in narrower - wider)


def leaves(data: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each single value or empty list in the data, with the name of the field that it is in."""
    if isinstance(data, dict):
        for name, inner in data.items():
            yield from leaves(inner, name)
    elif isinstance(data, list | tuple) and data:
        for inner in data:
            yield from leaves(inner, key)
    else:
        yield key, data
