"""The private parts of Pydantic AI that the adapter needs. Check each when the extra's bounds move."""

from typing import Any

from pydantic_ai import RunContext


def is_plain_output_tool(run: RunContext[Any], name: str) -> bool:
    """Whether an output tool runs no function. The public hooks tell that only after the call has been delivered."""
    known = (run.tool_manager.tools if run.tool_manager else None) or {}
    processors = getattr(getattr(known.get(name), "toolset", None), "processors", {})
    return getattr(processors.get(name), "_function_schema", True) is None
