"""The one message for a file in a format that jevact does not read."""

from pathlib import Path
from typing import Any

from jevact_dsl.conversation.fields import kind_of, quoted
from jevact_dsl.logs.files import Broken, Entry, Problem
from jevact_dsl.logs.run_format import holds_runs

UNKNOWN_MESSAGE = "; jevact reads these formats"
"""In the error for a message of no known format."""

_READ = (
    "jevact reads lists of messages, runs with `messages`, tau-bench and tau2 results, OpenTelemetry traces, Langfuse "
    "and LangSmith exports, and Claude Code and Codex transcripts, as JSON or JSON Lines"
)
# Keys that a record has -> what it looks like.
_LOOKS = {
    ("conversations",): "ShareGPT training data",
    ("instruction", "output"): "Alpaca training data",
    ("resourceLogs",): "OpenTelemetry logs, not traces",
    ("resourceMetrics",): "OpenTelemetry metrics, not traces",
    ("resourceSpans",): "an OpenTelemetry export with no spans",
    ("traceId", "localEndpoint"): "Zipkin spans",
    ("context.trace_id",): "a Phoenix table of spans",
    ("span_attributes", "root_span_id"): "a Braintrust export",
    ("mapping", "current_node"): "a ChatGPT data export",
    ("chat_messages",): "a Claude data export",
    ("policy_hash", "verdict"): "jevact's audit log, which holds no conversations",
    ("run", "verdict"): "the decisions of a replay",
    ("span_data", "trace_id"): "spans of the OpenAI Agents SDK",
}
_SUFFIXES = {".csv": "CSV", ".tsv": "a table", ".parquet": "Parquet", ".pb": "protobuf", ".zip": "a zip archive"}
_KEYS_SHOWN = 6


def known_look(value: Any) -> str | None:
    record = _first_record(value)
    names = set(record) if isinstance(record, dict) and "messages" not in record else set()
    return next((look for keys, look in _LOOKS.items() if names >= set(keys)), None)


def _first_record(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def unread(first: Entry | None, problems: list[Problem]) -> Problem | None:
    """For a file of which nothing was understood, from its first JSON value and all that went wrong."""
    if first and (look := known_look(first.value)):
        return _foreign(first.file, look)
    if not problems:
        return None
    file, line, cause = problems[0].file, problems[0].line, problems[0].message
    if look := _SUFFIXES.get(Path(file.lower().removesuffix(".gz")).suffix):
        return _foreign(file, look)
    if len(problems) == 1 and (first is None or holds_runs(first.value)):
        return problems[0]
    record = _first_record(first.value) if first else None
    if isinstance(record, dict):
        look = f"objects with the keys {', '.join(map(quoted, list(record)[:_KEYS_SHOWN]))}"
    else:
        look = f"JSON that starts with {kind_of(record)}" if first else "something other than JSON"
    where = f"line {line}: " if line else ""
    return _foreign(file, f"{look} ({where}{cause.partition(UNKNOWN_MESSAGE)[0]})")


def _foreign(file: str, look: str) -> Problem:
    return Broken(file, None, f"it looks like {look}; {_READ}", "file")
