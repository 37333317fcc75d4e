"""Comparing a choice question with its options."""

from jevact_dsl.language.functions.comparison import check_comparable
from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.logic import Doubt, Truth, negate
from jevact_dsl.language.runtime.values import Choice, Value, all_known
from jevact_dsl.language.typecheck.types import Type


def choice_test(symbol: str) -> Function:
    among_several = symbol.endswith("in")

    def gives(choice: Type, named: Type) -> Type:
        for option in (named.items or [named.inner]) if among_several else [named]:
            check_comparable(Type("str", choices=choice.choices), option)
        return Type("answer", uses=choice.uses)

    def run(_: Frame, choice: Choice, named: Value) -> Truth:
        listed = all_known(named) if among_several else (named,)
        chosen = frozenset(option for option in choice.options if option in listed)
        others = frozenset(choice.options) - chosen
        truth = Doubt(choice.asked, harmful=others, helpful=chosen)
        return negate(truth) if symbol in ("!=", "not in") else truth

    form = Overload("choice list" if among_several else "choice any", gives, run)
    return Function(symbol, f"question {symbol} ...", "tests a choice", [form], takes_answers=True, pure=False)
