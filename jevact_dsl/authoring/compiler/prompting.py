"""The prompts, from the templates in `prompts/`. What they say of keys and functions comes from the language."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from jevact_dsl import language
from jevact_dsl.authoring.compiler.evidence import as_data, excerpt
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.language import FUNCTIONS, HISTORY_FUNCTIONS, OPERATORS, SCALAR_SHAPES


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
