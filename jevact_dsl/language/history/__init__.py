"""What the conversation so far shows: results, records, calls and words."""

from jevact_dsl.language.history.calls import CALL_FUNCTIONS, CallFunction
from jevact_dsl.language.history.words import WORD_FUNCTIONS, WordFunction

_ALL: list[CallFunction | WordFunction] = [*CALL_FUNCTIONS, *WORD_FUNCTIONS]
HISTORY_FUNCTIONS = {function.name: function for function in _ALL}
