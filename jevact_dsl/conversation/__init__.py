"""Any provider's messages and tool schemas in one normal form.

`model.py` defines that form. `formats/` takes each message apart, `reader.py` joins the pieces into turns, and
`cache.py` saves doing so twice. `tools/` reads tool definitions and checks arguments against them.
"""

from jevact_dsl.conversation.cache import ConversationCache
from jevact_dsl.conversation.formats import feedback_message, reply_like, with_feedback
from jevact_dsl.conversation.model import FEEDBACK_HEADER, Conversation, Role, ToolCall, ToolResult, Turn
from jevact_dsl.conversation.reader import read_conversation
from jevact_dsl.conversation.request import CheckInput, read_request
from jevact_dsl.conversation.results import read_result
from jevact_dsl.conversation.summaries import opens_as_summary, summary_heading
from jevact_dsl.conversation.tools import Tool, read_tools, tool_entries

__all__ = [
    "FEEDBACK_HEADER",
    "CheckInput",
    "Conversation",
    "ConversationCache",
    "Role",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Turn",
    "feedback_message",
    "opens_as_summary",
    "read_conversation",
    "read_request",
    "read_result",
    "read_tools",
    "reply_like",
    "summary_heading",
    "tool_entries",
    "with_feedback",
]
