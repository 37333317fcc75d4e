"""The English in which frameworks, libraries and tools report how a call ended.

A result may be anyone's text, so a pattern that is searched for must not open with an unbounded repeat.
"""

import re

from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language.patterns import compile_later


def _any_of(*patterns: str) -> re.Pattern[str]:
    return compile_later("|".join(patterns), re.IGNORECASE)


# What frameworks write in the place of a result, word for word. On most wire formats these carry no flag.

FRAMEWORK_FAILURE = _any_of(
    re.escape(FEEDBACK_HEADER),
    r"An error occurred while (running the tool|parsing tool arguments)",
    r"Error (executing|invoking|calling) tool",
    r"Unknown tool:|Tool '[^']+' (not found|failed after)",
    r"Tool execution (was not approved|error)|Tool input validation error|Tool call limit exceeded",
    r"Tool not executed|Output tool not used|The tool call was denied|The tool call `[^`]+` was blocked",
    r"User rejected the tool call|The user doesn't want to proceed with this tool use",
    r"Execution stopped before this tool call|Tool call \S+ with id \S+ could not be executed",
    r"(?s:.*)\n\nFix the errors and try again\.$",
)
FRAMEWORK_LOST_THE_OUTCOME = _any_of(
    r"Tool '[^']+' timed out|Timed out after|The tool call was interrupted|Tool call deferred",
    r"Tool call \S+ with id \S+ was cancelled|Output withheld by|\[cleared\]|\[Trimmed|\[Request interrupted",
)
# These hide what the tool raised, which may have been a time-out. Only an adapter sees the first one's exception.
AGENTS_SDK_HID_THE_CAUSE = _any_of(r"An error occurred while running the tool\.( Please try again\.)?( Error:)?\s*$")
# A client may quote this one, or put its own words around it.
MCP_HID_THE_CAUSE = _any_of(
    r"""Error (executing|calling) tool '?[^\s:'"]{1,130}+'?+:?\s{0,8}+($|\)|['"][,})\]]|(Please )?fix (the|your) )"""
)

# How a tool's own text opens.

PLAIN_FAILURE = _any_of(
    r"(tool_use_|tool[ _])?(error|failed|failure|fatal|exception)(\s*+([:!>\](*-]|\.?$)|\s++\d{3}\b)",  # Error: no PIN
    r"error (\w+ing|in|while|when|during|from|on|at|code|occurred)\b",  # Error sending the mail
    r"failed to\b",  # Failed to send
    r"an? (\w+ )?(error|exception) (has )?occurred",  # An unexpected error occurred
    r"traceback \(most recent",  # Traceback (most recent call last):
    r"\d+ validation errors? for",  # 1 validation error for Order
    r"(?-i:[\w.]*(Error|Exception|DoesNotExist))(:|\(|$)",  # stripe.CardError: declined
)
LIKELY_FAILURE = _any_of(
    r"(errors?|failed|failures?|fatal|exception)\b",  # Errors: 2
    r"((?!(no|without|the) )[\w-]++ ){1,3}(error|exception)( ?[:'\"(]| -?\d{3})",  # Database error: refused
    r"(errno|winerror) -?\d",  # [Errno 111] Connection refused
)
SHORT_COMPLAINT = _any_of(
    r"(invalid|incorrect|wrong|unknown|insufficient|no such|bad (credentials|request))\b",  # Invalid PIN
    r"(unable to|could ?n[o']t|can ?n?[o']t|not (allowed|authenticated|authori[sz]ed))\b",  # Could not refund
    r"sorry\b(?! (for|about|to hear)\b)|something went wrong|too many (requests|attempts)",  # Sorry, try later
    r"([\w']++ ){0,3}rate[ -]limited([.!:,]|$)",  # You are being rate limited
    r"(HTTP\W*+)?[45]\d\d:? +[a-z]",  # 403 Forbidden
    # PIN verification failed for account 12
    r".*\b(not found|does not exist|denied|unauthori[sz]ed|forbidden|unavailable|timed out|failed|rejected|declined"
    r"|refused|(limit|quota) exceeded|(is|was) (invalid|incorrect|wrong)|server error)"
    r"([.!:,]| \(| (after|for|in|with|on|at|by|because|due)\b|$)",
)
WORK_NOT_DONE = _any_of(r"([\w']++ ){0,3}not (sent|saved|processed)([.!:,]|$)")  # Message not sent
STATE_ALONE = _any_of(r"not \w+\.?$")  # Not sent
TEST_NOT_PASSED = _any_of(
    r"\W{0,8}(no|false|fail(ed|ure)?|denied|declined|rejected|invalid|unverified|error)\W{0,8}$",  # declined
    r"\W{0,8}((?!not? |never )\w++ ){0,3}(?<!confirmed and )(locked|expired)\W{0,8}$",  # The code has expired
    r"no[,.]",  # No, that is the old PIN
    r"[^.\n]{0,80}(not|n't) (be )?(match|verified|authenticated|authori[sz]ed|valid|correct|allowed)\b",  # Not valid
    r"[^.\n]{0,80}\b(no match|(?<!no )mismatch)\b",  # PIN mismatch
)
BROKEN_ERROR_OBJECT = _any_of(
    r"""\{(?s:.*?)["']errors?["']: ?["'{\[]\w""",  # {"error": "wrong P
    r"""\{(?s:.*?)["'](success|ok)["']: ?false""",  # {"ok": false, "mess
    r"""\{(?s:.*?)["']status["']: ?["'](error|fail)""",  # {"status": "failed", "mess
)

# What may stand anywhere in it.

_CLAUSE_STARTS = r"(?:^|(?<=[.,;|(\n])|(?<=: )|(?<=with )|(?<=and )) {0,8}"
_CLAUSE_ENDS = r"(?= {0,8}(?:$|[,;|)\r\n]|\.(?!\d))| {1,8}\w{1,20}[:=])"
NO_FAILURES = _any_of(
    # Failed: 0
    rf"{_CLAUSE_STARTS}(errors?|failed|failures?|exceptions?)( found| count| code| rate)?[ *:=]{{1,8}}"
    rf"(0(\.0{{1,4}})?%?|none|null|no errors?|\[\]|\{{\}}){_CLAUSE_ENDS}",
    rf"{_CLAUSE_STARTS}(0|none|no) (\w{{1,20}} )?(failed|rejected|declined|denied)\b",  # 12 passed, 0 failed
)
BAD_EXIT_CODE = _any_of(
    r"\b(exit(ed with)?|return)[ _]?(code|status)[ :=]{1,3}-?[1-9]",  # Exit code 1
    r"\bnon-zero exit",  # returned non-zero exit status 1
)
SAYS_DONE = _any_of(r"(?<!not )\b(ok|done|success(ful(ly)?)?)\b")  # Successfully logged out

MAY_HAVE_RUN = _any_of(
    r"timed?[ _-]?out|deadline[ _]?exceeded",  # ReadTimeout
    r"connection ?(was )?(reset|closed|lost|aborted)|broken ?pipe|disconnected",  # Connection reset by peer
    r"socket hang up|\bE(CONNRESET|CONNABORTED|PIPE)\b",  # read ECONNRESET
    r"context cancell?ed|CancelledError|(unexpected|:) EOF\b",  # Post "https://...": EOF
    r"IncompleteRead|\bReadError|RemoteProtocolError",  # httpx.ReadError
    r"bad gateway|(HTTP|status|code|error)\W{0,4}(408|502|504)\b",  # HTTP 504
    # The output is checked after the work is done.
    r"(output|response) ?validation|invalid structured content",  # Output validation error
    r"validation errors? for \w{0,80}(Output|Response|Result)\b",  # 1 validation error for sendOutput
    r"executing tool \S{1,80} \d+ validation errors? for (?!\w{0,80}Arguments\b)",  # MCP, for a result's model
)
OUTAGE = _any_of(r"unavailable|unreachable|refused|unauthori[sz]ed|unauthenticated|expired")  # Service unavailable
BAD_ARGUMENTS = _any_of(
    r"validation errors? for (\w{0,80}Arguments\b|call\[)",  # 1 validation error for get_orderArguments
    r"input validation error|parsing tool arguments|Error invoking tool",  # Input validation error: 'id' is required
    r"invalid (tool )?(argument|parameter|input)",  # Invalid arguments for get_order
    r"missing (\d+ )?required (positional|keyword|argument|parameter|property)",  # missing required parameter
    r"unexpected keyword",  # got an unexpected keyword argument 'id'
    r"validation errors?: \[",  # 1 validation error: [{"type": "missing", ...
)
BAD_VALUE = _any_of(r"invalid|unknown|unsupported|must be|should be|not a valid")  # status must be open or closed

# That something does not exist. These are given one clause, as lower-case words with single spaces between them.

THING_NOT_FOUND = _any_of(r"\b(not found|does (not|n t) exist|doesn t exist)\b")  # order 12 not found
NO_SUCH_THING = _any_of(
    r"\b(?:no such|(?:could not|couldn t|cannot|unable to) find)((?: \w+){1,4})",  # no such order
    r"\bno((?: \w+){1,4}?) (?:found|matching|exists?)\b",  # no open tickets were found
    r"^no( results| matches| records)\b",  # no results for pens
)
STATUS_404 = _any_of(r"(HTTP|status|code|error)\W{0,4}404\b")  # status code 404
