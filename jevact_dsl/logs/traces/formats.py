"""The records of each tracing tool's export, as spans: OTLP, Jaeger, Langfuse and LangSmith."""

from collections.abc import Callable
from typing import Any

from jevact_dsl.conversation.fields import list_field, require_object, text_field
from jevact_dsl.errors import InputError
from jevact_dsl.logs.traces.attributes import Attributes, describe
from jevact_dsl.logs.traces.payloads import decoded, model_call, tool_run
from jevact_dsl.logs.traces.span import Span, first_name, read_times

Fields = dict[str, Any]
Reader = Callable[[Fields], Span]

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error")
_SCORE_KEYS = ({"value", "data_type", "trace_id"}, {"value", "dataType", "traceId"})


def reader_of(key: str, record: Any) -> Reader | None:
    """How to read a record that was listed under `key`. None if it is no span."""
    if not isinstance(record, dict) or "messages" in record:
        return None
    names = record.keys()
    if "run_type" in names and names & {"inputs", "trace_id", "start_time"}:
        return _langsmith_run
    if "type" in names and (names >= {"traceId", "startTime"} or names >= {"trace_id", "start_time"}):
        return _langfuse_observation
    if "operationName" in names and "traceID" in names:
        return _jaeger_span
    if names & {"spanId", "span_id"} and names & {"startTimeUnixNano", "start_time_unix_nano"}:
        return _otlp_span
    if isinstance(record.get("context"), dict) and {"trace_id", "span_id"} <= record["context"].keys():
        return _console_span if "attributes" in names else None
    if key == "observations" and "type" in names:
        return _langfuse_observation
    if key == "spans" and names & {"traceId", "spanId"}:
        return _otlp_span
    is_trace = key in ("trace", "traces") or names & {"projectId", "project_id", "htmlPath"}
    if is_trace and {"id", "timestamp"} <= names and names & {"sessionId", "session_id"}:
        return None if names & {"traceId", "trace_id"} else _langfuse_trace
    return None


def is_score(record: Any) -> bool:
    """Langfuse exports its scores beside its observations."""
    return isinstance(record, dict) and any(record.keys() >= keys for keys in _SCORE_KEYS)


def _either(record: Fields, *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _object(value: Any) -> Fields:
    """Exports to a table write an object as text."""
    found = decoded(value)
    return found if isinstance(found, dict) else {}


def _span(trace: Any, own: Any, parent: Any, start: Any, end: Any) -> Span:
    if not first_name(trace) or not first_name(own):
        raise InputError("it has no id, or names no trace")
    return Span(first_name(trace), first_name(own), first_name(parent), "", *read_times(start, end))


def _otlp_span(record: Fields) -> Span:
    span = _span(
        _either(record, "traceId", "trace_id"),
        _either(record, "spanId", "span_id"),
        _either(record, "parentSpanId", "parent_span_id"),
        _either(record, "startTimeUnixNano", "start_time_unix_nano"),
        _either(record, "endTimeUnixNano", "end_time_unix_nano"),
    )
    return _with_attributes(span, record)


def _console_span(record: Fields) -> Span:
    """As the Python SDK's `ConsoleSpanExporter` prints it."""
    ids = record["context"]["trace_id"], record["context"]["span_id"], record.get("parent_id")
    trace, own, parent = (first_name(name).removeprefix("0x") for name in ids)
    return _with_attributes(_span(trace, own, parent, record.get("start_time"), record.get("end_time")), record)


def _with_attributes(span: Span, record: Fields) -> Span:
    attributes: Attributes = {}
    # The conventions let an event hold the messages in place of the span, and an exception is always in one.
    for holder in (*list_field(record, "events"), record):
        attributes |= _attributes(require_object(holder, "an event").get("attributes"))
    status = _object(record.get("status"))
    error = None
    if _either(status, "code", "status_code") in _ERROR_CODES or attributes.get("error.type"):
        kind = first_name(attributes.get("error.type"), attributes.get("exception.type"))
        error = ": ".join(filter(None, (kind, first_name(_either(status, "message", "description")))))
    dropped = _either(record, "droppedAttributesCount", "dropped_attributes_count") not in (None, 0, "0")
    return describe(span, text_field(record, "name"), attributes, error, dropped=dropped)


def _attributes(listed: Any) -> Attributes:
    if isinstance(listed, dict):
        return listed
    if listed is not None and not isinstance(listed, list):
        raise InputError("its `attributes` are not a list")
    pairs = (require_object(pair, "an attribute") for pair in listed or ())
    return {text_field(pair, "key"): _any_value(pair.get("value")) for pair in pairs}


def _any_value(value: Any) -> Any:
    """OTLP wraps each value in an object whose one key is its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return [_any_value(member) for member in list_field(require_object(inner, "an array"), "values")]
    if kind in ("kvlistValue", "kvlist_value"):
        return _attributes(require_object(inner, "a map").get("values"))
    if kind in ("intValue", "int_value") and isinstance(inner, str):
        return decoded(f"[{inner}]")[0]
    return inner


def _jaeger_span(record: Fields) -> Span:
    parents = [require_object(link, "a reference").get("spanID") for link in list_field(record, "references")]
    span = _span(record["traceID"], record.get("spanID"), first_name(*parents), record.get("startTime"), None)
    if isinstance(record.get("duration"), int) and 0 < record["duration"] < span.start:
        span.end += record["duration"]
    tags = _attributes(record.get("tags"))
    error = first_name(tags.get("otel.status_description")) if tags.get("error") in (True, "true") else None
    return describe(span, text_field(record, "operationName"), tags, error)


def _langfuse_trace(record: Fields) -> Span:
    span = _span(record["id"], "trace", None, record["timestamp"], None)
    span.session = first_name(_either(record, "sessionId", "session_id"))
    return span


def _langfuse_observation(record: Fields) -> Span:
    """The API and the UI write camelCase, and the export to blob storage snake_case."""
    span = _span(
        _either(record, "traceId", "trace_id"),
        record.get("id"),
        _either(record, "parentObservationId", "parent_observation_id"),
        _either(record, "startTime", "start_time"),
        _either(record, "endTime", "end_time"),
    )
    span.session = first_name(_either(record, "sessionId", "session_id"))
    name, metadata = text_field(record, "name"), _object(record.get("metadata"))
    # Before Langfuse had a type for tools, those of LangGraph were plain spans.
    is_old_tool = record["type"] == "SPAN" and metadata.get("langgraph_node") == "tools" and name != "tools"
    attributes = {
        **_object(metadata.get("attributes")),
        **{f"langfuse.observation.metadata.{key}": value for key, value in metadata.items()},
        "langfuse.observation.type": "tool" if is_old_tool else record["type"],
        "langfuse.observation.input": record.get("input"),
        "langfuse.observation.output": record.get("output"),
        "langfuse.observation.level": record.get("level"),
        "langfuse.observation.status_message": _either(record, "statusMessage", "status_message"),
    }
    return describe(span, name, attributes, None)


def _langsmith_run(record: Fields) -> Span:
    own = _either(record, "id", "run_id")
    trace = first_name(record.get("trace_id"), record.get("parent_run_id"), own)
    span = _span(trace, own, record.get("parent_run_id"), record.get("start_time"), record.get("end_time"))
    extra = _object(record.get("extra"))
    metadata = _object(_either(record, "custom_metadata", "metadata")) | _object(extra.get("metadata"))
    # The run's own `session_id` is its project.
    span.session = first_name(*map(metadata.get, ("thread_id", "session_id", "conversation_id")))
    error = first_name(record.get("error")) or ("" if record.get("status") == "error" else None)
    inputs, outputs = record.get("inputs"), record.get("outputs")
    if record["run_type"] == "llm":
        span.content = model_call(inputs, outputs, tools=_object(extra.get("invocation_params")).get("tools"))
        span.kind = "model" if span.content or error is None else "other"
    # A function that the application traces itself is a `chain` unless it says otherwise.
    elif record["run_type"] == "tool" or metadata.get("ls_method") in ("traceable", "trace"):
        returned = _object(outputs).get("output", outputs or None)
        call_id = first_name(extra.get("tool_call_id"), metadata.get("tool_call_id"))
        span.kind = "tool" if record["run_type"] == "tool" else "other"
        span.content = tool_run(text_field(record, "name"), call_id, inputs, returned, error)
    return span
