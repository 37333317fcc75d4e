"""Everything that an engine needs from jevact."""

from jevact_dsl.errors import EngineError, JevactError, JudgeError
from jevact_dsl.files import read_text, write_text
from jevact_dsl.judge.engine import Engine, install_command
from jevact_dsl.judge.protocol import YES_NO, Judge, Option, Question, Reply, Thresholds, Usage, check_reply
from jevact_dsl.judge.state import SCOPES, Part, Scope, Speaker, State, defuse

__all__ = [
    "SCOPES",
    "YES_NO",
    "Engine",
    "EngineError",
    "JevactError",
    "Judge",
    "JudgeError",
    "Option",
    "Part",
    "Question",
    "Reply",
    "Scope",
    "Speaker",
    "State",
    "Thresholds",
    "Usage",
    "check_reply",
    "defuse",
    "install_command",
    "read_text",
    "write_text",
]
