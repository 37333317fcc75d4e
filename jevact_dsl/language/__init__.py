"""The policy language: a YAML file goes in, and a checked, compiled `Policy` comes out.

Other packages import from here, never from the folders below. `load_policy` is the place to start reading.

- `syntax` reads YAML and expressions, and reports mistakes with their place in the file.
- `typecheck` resolves names and checks types, which turns syntax trees into terms.
- `runtime` compiles terms to closures, and defines the values and the three-valued logic that they work with.
- `functions` defines the operators and built-in functions.
- `history` defines the functions that read the conversation: records, earlier calls and what was said.
- `search` finds a whole value in a text, for `history`.
- `policy` defines the file's keys, and puts the other parts together.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jevact_dsl.language.functions import FUNCTIONS, OPERATORS
    from jevact_dsl.language.history import HISTORY_FUNCTIONS
    from jevact_dsl.language.history.calls import unsure_about
    from jevact_dsl.language.history.failures import may_have_run
    from jevact_dsl.language.history.outcomes import is_error
    from jevact_dsl.language.history.queries import is_page_position, is_page_size
    from jevact_dsl.language.history.words import Words, tokens_of
    from jevact_dsl.language.plurals import singular
    from jevact_dsl.language.policy.checklists import GIVING_UP, PROBLEM, SOLVED
    from jevact_dsl.language.policy.generic import UNREQUESTED_ACTION
    from jevact_dsl.language.policy.loading import load_policy, load_tools, parse_policy
    from jevact_dsl.language.policy.model import (
        REPLY,
        Checklist,
        ChecklistStep,
        Handoff,
        Policy,
        Quota,
        Rule,
        RuleSet,
        ToolSource,
    )
    from jevact_dsl.language.policy.spec import (
        OTHER_PROBLEM,
        SECOND_OPINION,
        VERSION,
        HandoffSpec,
        Names,
        OnFail,
        OpinionThreshold,
        QuestionSpec,
        QuotaSpec,
        RecordSpec,
        ResultSpec,
        RuleSpec,
        RulesSpec,
        StepSpec,
        Threshold,
        Version,
        check_version,
    )
    from jevact_dsl.language.runtime.conversion import Origin, converter
    from jevact_dsl.language.runtime.display import in_words, shorten, to_json
    from jevact_dsl.language.runtime.expression import Expression, Template, Trace
    from jevact_dsl.language.runtime.frame import Frame, Situation
    from jevact_dsl.language.runtime.logic import Asked, Doubt, Formula, Truth, combine, leaves, substitute
    from jevact_dsl.language.runtime.notice import Notice
    from jevact_dsl.language.runtime.values import EXACT, Cause, Unknown, Value
    from jevact_dsl.language.search.index import scalars_in
    from jevact_dsl.language.syntax.diagnostics import (
        Code,
        Diagnostic,
        DiagnosticReport,
        Mistake,
        PolicyError,
        nearest,
        suggest,
    )
    from jevact_dsl.language.syntax.parser import KEYWORDS
    from jevact_dsl.language.syntax.source import SourceFile, Span
    from jevact_dsl.language.syntax.validation import Section, load_yaml, salvage
    from jevact_dsl.language.syntax.yaml_document import Document, KeyPath, parse_yaml
    from jevact_dsl.language.times import to_date, to_time
    from jevact_dsl.language.typecheck.argument_types import argument_type, argument_variants
    from jevact_dsl.language.typecheck.names import BUILT_IN_NAMES
    from jevact_dsl.language.typecheck.shapes import SCALAR_SHAPES
    from jevact_dsl.language.typecheck.types import Type

# Each name is imported on first use, so that a command that loads no policy does not pay for the type checker.
_EXPORTS = {
    "functions": "FUNCTIONS OPERATORS",
    "history": "HISTORY_FUNCTIONS",
    "history.calls": "unsure_about",
    "history.failures": "may_have_run",
    "history.outcomes": "is_error",
    "history.queries": "is_page_position is_page_size",
    "history.words": "Words tokens_of",
    "policy.checklists": "GIVING_UP PROBLEM SOLVED",
    "plurals": "singular",
    "policy.generic": "UNREQUESTED_ACTION",
    "policy.loading": "load_policy load_tools parse_policy",
    "policy.model": "REPLY Checklist ChecklistStep Handoff Policy Quota Rule RuleSet ToolSource",
    "policy.spec": (
        "OTHER_PROBLEM SECOND_OPINION VERSION HandoffSpec Names QuestionSpec RecordSpec ResultSpec RuleSpec "
        "OnFail OpinionThreshold QuotaSpec RulesSpec StepSpec Threshold Version check_version"
    ),
    "runtime.conversion": "Origin converter",
    "runtime.display": "in_words shorten to_json",
    "runtime.expression": "Expression Template Trace",
    "runtime.frame": "Frame Situation",
    "runtime.logic": "Asked Doubt Formula Truth combine leaves substitute",
    "runtime.notice": "Notice",
    "runtime.values": "EXACT Cause Unknown Value",
    "search.index": "scalars_in",
    "syntax.diagnostics": "Code Diagnostic DiagnosticReport Mistake PolicyError nearest suggest",
    "syntax.parser": "KEYWORDS",
    "syntax.source": "SourceFile Span",
    "syntax.validation": "Section load_yaml salvage",
    "syntax.yaml_document": "Document KeyPath parse_yaml",
    "times": "to_date to_time",
    "typecheck.argument_types": "argument_type argument_variants",
    "typecheck.names": "BUILT_IN_NAMES",
    "typecheck.shapes": "SCALAR_SHAPES",
    "typecheck.types": "Type",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
