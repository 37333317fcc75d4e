"""Tells whether hooks have changed a call's arguments, which validation has by then turned into Python objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_ai.messages import ToolCallPart
from pydantic_core import to_jsonable_python


@dataclass(frozen=True, slots=True)
class Validation:
    """What went into a tool's validator and what came out, both as JSON data."""

    given: dict[str, Any]
    validated: Any

    @classmethod
    def of(cls, given: Any, validated: Any) -> "Validation":
        return cls(as_data(ToolCallPart("", given).args_as_dict()), as_data(validated))

    def arguments_for(self, values: Any, schema: dict[str, Any]) -> Any:
        """The arguments that a model would write to have the tool called with `values`.

        Defaults and conversions are the tool's own, so a value that nothing has changed keeps its given form.
        """
        before, now = self.validated, as_data(values)
        if now == before:
            return self.given
        declared = schema.get("properties", {}).keys()
        if len(before) == 1 and before.keys() == now.keys() and before.keys() not in (declared, self.given.keys()):
            # A tool whose one parameter is an object has that object's fields for its arguments.
            [whole], [whole_now] = before.values(), now.values()
            if isinstance(whole, dict) and isinstance(whole_now, dict):
                before, now = whole, whole_now
        arguments = {name: value for name, value in self.given.items() if name in now or name not in before}
        for name, value in now.items():
            if name in before:
                if value != before[name]:
                    arguments[name] = value
            # What the application adds outside the schema, such as a credential, is not for rules, judges or logs.
            elif name in declared or schema.get("additionalProperties") or self is SKIPPED:
                arguments[name] = value
        return arguments


SKIPPED = Validation({}, {})
"""For a call whose values a hook supplied in the validator's place."""


def as_data(values: Any) -> Any:
    if isinstance(values, dict):
        # Reading a lazy `Iterable` would leave the tool nothing.
        values = {name: repr(value) if isinstance(value, Iterator) else value for name, value in values.items()}
    return to_jsonable_python(values, serialize_unknown=True, bytes_mode="base64")
