"""Tells from a result's own words whether its call failed, for tools and formats that give no other sign.

A wrong guess can let a write through either way: a failure taken for a success meets a prerequisite, and a success
taken for a failure escapes a limit. So whatever is not plain is `UNSURE`, which helps with neither.
"""

import json
import re
from collections.abc import Collection, Iterable
from enum import Enum
from typing import Any

from jevact_dsl.language.history import wordings
from jevact_dsl.language.runtime.envelopes import (
    by_plain_key,
    flag_among,
    is_bare,
    is_id,
    is_status,
    payload_of,
    plain_key,
)


class Ending(Enum):
    """How a call ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNSURE = "unsure"
    """It may or may not have had its effect."""


_READ = 2_000
_LONGEST_COMPLAINT = 200

_DECORATION = re.compile(r"^[\W_]+")  # The marks before "**Error:**"
_IDENTIFIER = re.compile(r"(?=.*\d)#?[A-Za-z][\w-]*")  # p1, ORD-12

_ERROR_FIELDS = {"errors", "errormessage", "errorcode", "exception"}
_EXIT_CODE_FIELDS = ("exitcode", "exitstatus", "returncode")
_SUBJECT_FIELDS = {"name", "amount", "total", "sum", "price"}
_EMPTY_WORDS = {"", "0", "none", "null", "nil", "false", "no", "ok", "n/a", "no error", "no errors", "success"}
# A payment or a job can have the first of these statuses. Only a call has the second.
_FAILED_WORDS = {"failed", "failure", "fail", "denied", "invalid"}
_REFUSED_WORDS = {"unauthorized", "forbidden", "notfound"}
_OPEN_WORDS = {
    *("pending", "queued", "running", "processing", "inprogress", "accepted", "timeout", "timedout", "unknown"),
    *("rejected", "declined"),
}


def framework_ending(data: Any, *, is_flagged: bool = False) -> Ending | None:
    """The ending that a framework's own text reports, if the result is one."""
    if not isinstance(data, str):
        return None
    if wordings.FRAMEWORK_LOST_THE_OUTCOME.match(data):
        return Ending.UNSURE
    if wordings.AGENTS_SDK_HID_THE_CAUSE.match(data) and not is_flagged:
        return Ending.UNSURE
    return failure_of(data) if wordings.FRAMEWORK_FAILURE.match(data) else None


def failure_of(data: Any) -> Ending:
    """For a result that is known to be an error."""
    return Ending.UNSURE if may_have_run(data) else Ending.FAILED


def may_have_run(error: Any) -> bool:
    """Whether an error's words leave it open that the work was done, as those of a time-out do."""
    text = start_of(error)
    return bool(wordings.MAY_HAVE_RUN.search(text) or wordings.MCP_HID_THE_CAUSE.search(text))


def stands_for_a_lost_result(data: Any) -> bool:
    """Whether the tool may have given an answer that the history lacks, as after a time-out or a trim."""
    text = start_of(data)
    return bool(wordings.FRAMEWORK_LOST_THE_OUTCOME.match(text) or wordings.MAY_HAVE_RUN.search(text))


def guess_ending(data: Any, *, is_read: bool = False, sent: Collection[Any] = ()) -> Ending:
    """`sent` has the values of the call's arguments, which a receipt may repeat."""
    if isinstance(data, str):
        ending = framework_ending(data) or _guess_from_text(data, is_read)
    elif isinstance(data, dict):
        fields = by_plain_key(data)
        flag = flag_among(fields)
        ending = _guess_from_fields(data, fields, flag, is_read) or _guess_from_content(
            data, fields, flag, is_read, sent
        )
    elif isinstance(data, list | tuple) and data and all(_is_error_item(item, is_read) for item in data):
        ending = Ending.UNSURE
    else:
        ending = Ending.SUCCEEDED
    return failure_of(data) if ending is Ending.FAILED else ending


def blames_the_arguments(data: Any) -> bool:
    """Whether a failure is about how the call was written, so that the tool never looked at any record."""
    return wordings.BAD_ARGUMENTS.search(start_of(data)) is not None


def arguments_blamed(data: Any, names: Iterable[str]) -> frozenset[str]:
    """The arguments whose values a failure objects to, as in "status must be open or closed" or `invalid_cursor`."""
    texts = data.values() if isinstance(data, dict) else [data]
    complaints = [text for text in map(start_of, texts) if wordings.BAD_VALUE.search(text)]
    words = set(re.findall(r"\w+", " ".join(complaints).lower().replace("invalid_", " ")))
    return frozenset(name for name in names if name.lower() in words)


def lists_errors(data: dict[str, Any]) -> bool:
    if _ERROR_FIELDS.isdisjoint(map(plain_key, data)):
        return False
    return any(plain_key(key) in _ERROR_FIELDS and _is_set(value) for key, value in data.items())


def start_of(data: Any) -> str:
    return (data if isinstance(data, str) else json.dumps(data, default=str))[:_READ]


def _guess_from_text(text: str, is_read: bool) -> Ending:
    start = text[:_READ].strip()
    if wordings.BROKEN_ERROR_OBJECT.match(start):
        return Ending.UNSURE
    if start.startswith(("{", '["', "[{")):
        return Ending.SUCCEEDED
    words = _DECORATION.sub("", wordings.NO_FAILURES.sub("", _DECORATION.sub("", start)))
    if wordings.PLAIN_FAILURE.match(words):
        return Ending.FAILED
    if wordings.LIKELY_FAILURE.match(words):
        return Ending.UNSURE
    if len(words) <= _LONGEST_COMPLAINT and wordings.SHORT_COMPLAINT.match(words):
        return Ending.UNSURE
    if wordings.WORK_NOT_DONE.match(words) and not (is_read and wordings.STATE_ALONE.match(words)):
        return Ending.UNSURE
    # A shell puts its exit code before or after the output, which may itself speak of any.
    ends = start.partition("\n")[0], text[-_LONGEST_COMPLAINT:].rstrip().rpartition("\n")[2]
    return Ending.UNSURE if any(map(wordings.BAD_EXIT_CODE.search, ends)) else Ending.SUCCEEDED


def _guess_from_fields(data: dict[str, Any], fields: dict[str, Any], flag: bool | None, is_read: bool) -> Ending | None:
    """What an object's flag, status and error fields say, if any of them speaks against success."""
    bare = is_bare(data)
    status = plain_key(str(fields.get("status", ""))).replace(" ", "")
    if ("error" in fields and _is_set(fields["error"])) or fields.get("iserror") is True:
        return Ending.UNSURE if flag else Ending.FAILED
    if flag is False or status == "error":
        return Ending.FAILED
    was_refused = status in _REFUSED_WORDS or _has_http_code(fields, "45", bare)
    if was_refused or status in _FAILED_WORDS or lists_errors(data):
        if is_read and not was_refused and _reports_on_something(data):
            return Ending.SUCCEEDED
        return Ending.FAILED if bare and not flag else Ending.UNSURE
    for name in _EXIT_CODE_FIELDS:
        if name in fields and _is_set(fields[name]):
            return Ending.UNSURE
    return Ending.UNSURE if bare and not is_read and status in _OPEN_WORDS else None


def _guess_from_content(
    data: dict[str, Any], fields: dict[str, Any], flag: bool | None, is_read: bool, sent: Collection[Any]
) -> Ending:
    """What an envelope's payload or a bare message says."""
    content = payload_of(data)
    if content is None and flag is None and not fields.get("status") and is_bare(data):
        content = fields.get("message") or fields.get("detail")
    if content is None or (_has_an_id(data) and content in sent):
        return Ending.SUCCEEDED
    ending = guess_ending(content, is_read=is_read, sent=sent)
    if ending is Ending.FAILED and (flag or _has_an_id(data) or _has_http_code(fields, "2", bare=True)):
        return Ending.UNSURE
    # FastAPI and Django send every error as a lone `detail`, in any words.
    is_lone_detail = fields.keys() == {"detail"} and not isinstance(content, dict)
    if ending is Ending.SUCCEEDED and is_lone_detail and not wordings.SAYS_DONE.search(start_of(content)):
        return Ending.UNSURE
    return ending


def _reports_on_something(data: dict[str, Any]) -> bool:
    """Whether a read's "failed" or `errors` is about a payment, a job or the like, and not about the call."""
    if isinstance(payload := payload_of(data), dict):
        return bool(payload) and None not in payload.values()  # GraphQL gives null for each part that failed.
    if is_bare(data):
        return _has_an_id(data) and all(is_id(key) or plain_key(key) == "status" for key in data)
    return _has_an_id(data) or any(
        plain_key(key) in _SUBJECT_FIELDS or (isinstance(value, str) and _IDENTIFIER.fullmatch(value))
        for key, value in data.items()
        if not is_status(key)
    )


def _is_error_item(item: Any, is_read: bool) -> bool:
    """A read may well list failed jobs, or the errors in a log."""
    if not isinstance(item, dict) or (is_read and _has_an_id(item)):
        return False
    fields = by_plain_key(item)
    return _guess_from_fields(item, fields, flag_among(fields), is_read) not in (None, Ending.SUCCEEDED)


def _has_an_id(data: dict[str, Any]) -> bool:
    """The id of a request or a trace does not count, since an error has one too."""
    return any(is_id(key) and value not in (None, "") for key, value in data.items())


def _has_http_code(fields: dict[str, Any], first_digits: str, bare: bool) -> bool:
    for name in ("statuscode", "httpstatus", "status", "code"):
        if name in fields and isinstance(fields[name], (int, str)) and (bare or name != "code"):
            code = str(fields[name])
            if len(code) == 3 and code.isdigit() and code[0] in first_digits:
                return True
    return False


def _is_set(error: Any) -> bool:
    """Many APIs send the field on success too, as "none" or as `{"code": 0, "message": "OK"}`."""
    if isinstance(error, str):
        return error.strip().lower() not in _EMPTY_WORDS
    if isinstance(error, dict):
        return any(map(_is_set, error.values()))
    return bool(error)
