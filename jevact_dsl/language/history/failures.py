"""Tells from a result's own words whether its call failed, for tools and formats that give no other sign.

A wrong guess can let a write through either way: a failure taken for a success meets a prerequisite, and a success
taken for a failure escapes a limit. So whatever is not plain is `UNSURE`, which helps with neither.
"""

import json
import re
from enum import Enum
from typing import Any

from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language.runtime.envelopes import is_bare, payload_of, plain_key, success_flag


class Ending(Enum):
    """How a call ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNSURE = "unsure"
    """It may or may not have had its effect."""


_READ = 2_000
_LONGEST_COMPLAINT = 200

# What frameworks write in the place of a result. On most wire formats these carry no flag.
_NEVER_RAN = re.compile(
    rf"{re.escape(FEEDBACK_HEADER)}|An error occurred while (running the tool|parsing tool arguments)"
    r"|Error (executing|invoking|calling) tool|Unknown tool:|Tool '[^']+' (not found|failed after)"
    r"|Tool execution (was not approved|error)|Tool input validation error|Tool call limit exceeded"
    r"|Tool not executed|Output tool not used|The tool call was denied|The tool call `[^`]+` was blocked"
    r"|User rejected the tool call|The user doesn't want to proceed with this tool use"
    r"|Execution stopped before this tool call|Tool call \S+ with id \S+ could not be executed"
    r"|(?s:.*)\n\nFix the errors and try again\.$"
)
_OUTCOME_LOST = re.compile(
    r"Tool '[^']+' timed out|Timed out after|The tool call was interrupted|Tool call deferred"
    r"|Tool call \S+ with id \S+ was cancelled|Output withheld by|\[cleared\]|\[Trimmed|\[Request interrupted"
)
_MAY_HAVE_RUN = re.compile(
    r"timed?[ _-]?out|deadline[ _]?exceeded|connection ?(was )?(reset|closed|lost|aborted)|broken ?pipe|disconnected"
    r"|bad gateway|CancelledError|(?:HTTP|status|code|error)\W{0,4}(408|502|504)\b",
    re.IGNORECASE,
)
_DECORATION = re.compile(r"[\W_]*")
_NO_ERROR = re.compile(
    r"(errors?|failed|failures?|exceptions?)( found| count| code| rate)?[\s*:=]+"
    r"(0(?![\w.]*[1-9a-z])|none|null|no errors?)\b",
    re.IGNORECASE,
)
_PLAIN_FAILURE = re.compile(
    r"(?i:(tool_use_|tool[ _])?(error|failed|failure|fatal|exception)(\s*([:!>\](*-]|\.?$)|\s+\d{3}\b)"
    r"|error (\w+ing|in|while|when|during|from|on|at|code|occurred)\b|failed to\b"
    r"|an? (\w+ )?(error|exception) (has )?occurred|traceback \(most recent|\d+ validation errors? for)"
    r"|[\w.]*(Error|Exception)(:|\(|$)"
)
_DOUBTFUL_START = re.compile(r"(errors?|failed|failures?|fatal|exception)\b", re.IGNORECASE)
_COMPLAINT = re.compile(
    r"(invalid|incorrect|wrong|unable to|could ?n[o']t|can ?n?[o']t|sorry|no such|insufficient|not allowed|unknown)\b"
    r"|(HTTP\W*)?[45]\d\d:? +[A-Z]|.*\b(not found|does not exist|denied|unauthori[sz]ed|forbidden|unavailable"
    r"|timed out|failed|rejected|declined|(is|was) (invalid|incorrect|wrong)|server error)([.!:,]| after\b|$)",
    re.IGNORECASE,
)
_BROKEN_ERROR_OBJECT = re.compile(
    r"""\{.*?(["']errors?["']: ?["'{\[]\w|["'](success|ok)["']: ?false|["']status["']: ?["'](error|fail))""",
    re.IGNORECASE | re.DOTALL,
)
_ABSENCE = re.compile(
    r"not[ _]?found|no such|does ?n[o']t exist|DoesNotExist|\bno (\w+ ){1,3}(found|matching)\b"
    r"|^no (results|matches|records)\b|(HTTP|status|code|error)\W{0,4}404\b",
    re.IGNORECASE,
)
_BAD_ARGUMENTS = re.compile(
    r"validation error|invalid (argument|parameter|input)|missing (\d+ )?required|unexpected keyword"
    r"|parsing tool arguments|Error invoking tool",
    re.IGNORECASE,
)
_NOT_THE_RECORD = re.compile(
    r"(tool|host|server|module|route|endpoint|token)( '[^']*')? not found|no such host", re.IGNORECASE
)

_EMPTY_WORDS = {"", "0", "none", "null", "nil", "false", "no", "ok", "n/a", "no error", "no errors", "success"}
_FAILED_WORDS = {"error", "failed", "failure", "fail", "denied", "unauthorized", "forbidden", "notfound", "invalid"}
_OPEN_WORDS = {
    *("pending", "queued", "running", "processing", "inprogress", "accepted", "timeout", "timedout", "unknown"),
    *("rejected", "declined"),
}


def framework_ending(data: Any) -> Ending | None:
    """The ending that a framework's own text reports, if the result is one."""
    if not isinstance(data, str):
        return None
    if _OUTCOME_LOST.match(data):
        return Ending.UNSURE
    return failure_of(data) if _NEVER_RAN.match(data) else None


def failure_of(data: Any) -> Ending:
    """For a result that is known to be an error. After a time-out the work may have gone on."""
    return Ending.UNSURE if _MAY_HAVE_RUN.search(_start_of(data)) else Ending.FAILED


def guess_ending(data: Any, *, is_read: bool = False) -> Ending:
    """A read reports on other things too, so a status such as "failed" beside its data is not about the call."""
    if isinstance(data, str):
        ending = framework_ending(data) or _guess_from_text(data)
    elif isinstance(data, dict):
        ending = _guess_from_object(data, is_read)
    else:
        ending = Ending.SUCCEEDED
    return failure_of(data) if ending is Ending.FAILED else ending


def says_not_found(data: Any) -> bool:
    """Whether a failure is an answer too: what was asked for does not exist."""
    text = _start_of(data)
    return _ABSENCE.search(text) is not None and _NOT_THE_RECORD.search(text) is None


def blames_the_arguments(data: Any) -> bool:
    """Whether a failure is about how the call was written, and so says nothing of any record."""
    return _BAD_ARGUMENTS.search(_start_of(data)) is not None


def _start_of(data: Any) -> str:
    return (data if isinstance(data, str) else json.dumps(data, default=str))[:_READ]


def _guess_from_text(text: str) -> Ending:
    text = text[:_READ].strip()
    if _BROKEN_ERROR_OBJECT.match(text):
        return Ending.UNSURE
    if text.startswith(("{", '["', "[{")):
        return Ending.SUCCEEDED
    decoration = _DECORATION.match(text)
    words = text[decoration.end() :] if decoration else text
    if _NO_ERROR.match(words):
        return Ending.SUCCEEDED
    if _PLAIN_FAILURE.match(words):
        return Ending.FAILED
    if _DOUBTFUL_START.match(words) or (len(words) <= _LONGEST_COMPLAINT and _COMPLAINT.match(words)):
        return Ending.UNSURE
    return Ending.SUCCEEDED


def _guess_from_object(data: dict[str, Any], is_read: bool) -> Ending:
    fields = {plain_key(key): value for key, value in data.items()}
    flag, bare = success_flag(data), is_bare(data)
    if _is_set(fields.get("error")) or fields.get("iserror") is True:
        return Ending.UNSURE if flag else Ending.FAILED
    if flag is False:
        return Ending.FAILED
    status = plain_key(fields.get("status", "")).replace(" ", "")
    if status == "error":
        return Ending.FAILED
    if any(_is_set(fields.get(key)) for key in ("errors", "errormessage", "errorcode", "exception")) or (
        status in _FAILED_WORDS or _has_error_code(fields, bare)
    ):
        if bare and not flag:
            return Ending.FAILED
        return Ending.SUCCEEDED if is_read else Ending.UNSURE
    if bare and not is_read and status in _OPEN_WORDS:
        return Ending.UNSURE
    if (payload := payload_of(data)) is not None:
        return guess_ending(payload, is_read=is_read)
    message = fields.get("message") or fields.get("detail")
    if bare and flag is None and not status and isinstance(message, str):
        return _guess_from_text(message)
    return Ending.SUCCEEDED


def _has_error_code(fields: dict[str, Any], bare: bool) -> bool:
    codes = [fields.get("statuscode"), fields.get("httpstatus"), fields.get("status")]
    if bare:
        codes.append(fields.get("code"))
    return any(type(code) is int and 400 <= code < 600 for code in codes)


def _is_set(error: Any) -> bool:
    """Many APIs send the field on success too, as "none" or as `{"code": 0, "message": "OK"}`."""
    if isinstance(error, str):
        return error.strip().lower() not in _EMPTY_WORDS
    if isinstance(error, dict):
        return any(map(_is_set, error.values()))
    return bool(error)
