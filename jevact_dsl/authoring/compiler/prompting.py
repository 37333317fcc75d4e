"""The prompts, from the templates in `prompts/`. What they say of keys and functions comes from the language."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from jevact_dsl import language
from jevact_dsl.authoring.compiler.evidence import as_data, excerpt, gather_evidence, logged_context
from jevact_dsl.authoring.compiler.model import Prompt
from jevact_dsl.authoring.starter.tools import sort_tools
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.conversation import Tool
from jevact_dsl.language import FUNCTIONS, HISTORY_FUNCTIONS, OPERATORS, SCALAR_SHAPES
from jevact_dsl.logs.runs import Run


class Prompts:
    """Makes the prompts of one compile. All start with the same text: the language, the prose and the tools."""

    def __init__(self, prose: str, tools: Mapping[str, Tool], runs: Sequence[Run]) -> None:
        values = {
            "prose": prose,
            "tools": tools.values(),
            "samples": gather_evidence(runs, tools),
            "context": logged_context(runs),
        }
        self._start = render("start", in_outline=(), **values)
        # Answers are kept under the writes' outlines, so that a change to the rest of one recompiles it alone. A kept
        # answer is checked against the present schemas, like a new one.
        self._basis = render("start", in_outline=sort_tools(tools).writes, **values)

    def alone(self, name: str, **values: Any) -> Prompt:
        """For a step that is asked once. `name` is also its template's."""
        return Prompt(name, (self._start,), render(name, **values), self._basis)

    def one_of_many(self, name: str, step: str, shared: dict[str, Any], **values: Any) -> Prompt:
        """For a step that is asked for each tool. Its guide is the same for all, and so comes before the task."""
        guide = render(f"{step}_guide", shared=shared)
        return Prompt(name, (self._start, guide), render(step, **values), self._basis)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.md.jinja").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("prompts")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "data": as_data,
        "excerpt": excerpt,
        "fenced": _fenced,
        "first_sentence": lambda text: re.split(r"(?<=[.!?])\s|\n", text.strip())[0].rstrip("."),
        "yaml": to_yaml,
    }
    environment.globals |= {
        "describe_keys": _describe_keys,
        "functions": [*FUNCTIONS.values(), *HISTORY_FUNCTIONS.values()],
        "operators": list(OPERATORS.values()),
        "shapes": [f"`{name}`" for name in SCALAR_SHAPES],
    }
    return environment


def _describe_keys(model: str, keys: str) -> list[tuple[str, str]]:
    fields = {field.alias or name: field for name, field in getattr(language, model).model_fields.items()}
    return [(key, fields[key].description) for key in keys.split()]


def _fenced(text: str, syntax: str = "text") -> str:
    """In a fence that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{syntax}\n{text.strip(chr(10))}\n{fence}"
