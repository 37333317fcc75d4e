"""The operators and the functions that depend on their operands alone. `history` has the rest."""

from jevact_dsl.language.functions import access, arithmetic, calendar, comparison, lists, paths, text, truth

OPERATORS = {operator.name: operator for part in (access, arithmetic, comparison, truth) for operator in part.OPERATORS}

_RESERVED = [function for part in (lists, truth, arithmetic, text, calendar) for function in part.FUNCTIONS]
RESERVED = frozenset(function.name for function in _RESERVED)
_UNRESERVED = [function for part in (calendar, text, paths) for function in part.UNRESERVED]
FUNCTIONS = {function.name: function for function in (*_RESERVED, *_UNRESERVED)}
