"""The short way to write a conversation, spelt out as chat messages."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation import read_request
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.policy_tests.format import CallSpec, EntrySpec, SuiteSpec
from jevact_dsl.files import read_json
from jevact_dsl.language import Code, Document, KeyPath, Mistake, Span, suggest


@dataclass
class Script:
    """A conversation as chat messages, with the places in the file that it came from."""

    messages: list[Any] = field(default_factory=list)
    tools: dict[KeyPath, str] = field(default_factory=dict)
    """The tool that each `call` names, by its place."""
    waiting: Span | None = None
    """A call with no result. Nothing may follow it."""
    answered: Span | None = None
    """The last message, if it is a call's result."""
    now: Any = None
    context: Any = None


class Scripts:
    """The conversations of one file. Raises `Mistake`."""

    def __init__(self, suite: SuiteSpec, document: Document) -> None:
        self._suite, self._document = suite, document
        self._named: dict[str, Script] = {}

    def write(self, entries: list[EntrySpec], path: KeyPath, using: tuple[str, ...] = ()) -> Script:
        script = Script()
        for position, entry in enumerate(entries):
            place = (*path, position)
            if script.waiting:
                help = "add `result:` or `error:`; for several calls in one message, list them under `calls:`"
                raise Mistake(
                    Code.MISSING_KEY, "this call is not the proposal, and has no result", help, script.waiting
                )
            part = self._spell(entry, place) if entry.use is None else self.named(entry.use, place, using)
            script = Script(
                script.messages,
                script.tools,
                part.waiting,
                part.answered,
                part.now or script.now,
                part.context or script.context,
            )
            script.messages += part.messages
            script.tools |= part.tools
            if len(script.messages) > limits.MESSAGES:
                message = f"more than {limits.MESSAGES:,} messages"
                raise Mistake(Code.TOO_LARGE, message, "use fewer", self._document.value(*place).span)
        return script

    def named(self, name: str, place: KeyPath, using: tuple[str, ...] = ()) -> Script:
        span, conversations = self._document.value(*place, "use").span, self._suite.conversations
        if name in using or len(using) > limits.NESTING:
            raise Mistake(Code.RECURSION, f"`{name}` uses itself, or is nested too deeply", "remove this `use`", span)
        if name not in self._named:
            if name in conversations:
                self._named[name] = self.write(conversations[name], ("conversations", name), (*using, name))
            elif name.endswith(".json"):
                self._named[name] = self._read(Path(self._document.file.path).parent / name, span)
            else:
                help = suggest(name, conversations, "add it to `conversations`, or give the path of a .json file")
                raise Mistake(Code.UNKNOWN_NAME, f"there is no conversation `{name}`", help, span)
        return self._named[name]

    def _read(self, path: Path, span: Span) -> Script:
        try:
            request = read_request(read_json(path), str(path))
        except ValueError as error:
            cause = str(error) if isinstance(error, InputError) else "this is not a path"
            raise Mistake(Code.UNREADABLE_FILE, cause, "the path is relative to this file", span) from None
        return Script(request.messages, now=request.now, context=request.context)

    def _spell(self, entry: EntrySpec, place: KeyPath) -> Script:
        if entry.raw is not None:
            return Script([entry.raw])
        calls: dict[KeyPath, CallSpec] = {(*place, "calls", index): call for index, call in enumerate(entry.calls)}
        calls |= {place: entry} if entry.call else {}
        if not calls:
            spoken = {"user": entry.user, "system": entry.system, "assistant": entry.agent}
            return Script([{"role": role, "content": text} for role, text in spoken.items() if text is not None])
        numbered = [(f"call_{index}", call) for index, call in enumerate(calls.values())]
        proposal = {"role": "assistant", "content": entry.agent, "tool_calls": [_call(*pair) for pair in numbered]}
        spans = [(self._document.value(*path, "call").span, call.is_answered) for path, call in calls.items()]
        return Script(
            [proposal, *(_result(id_, call) for id_, call in numbered if call.is_answered)],
            tools={(*path, "call"): call.call for path, call in calls.items()},
            waiting=next((span for span, answered in spans if not answered), None),
            answered=next((span for span, answered in spans if answered), None),
        )


def _call(id_: str, call: CallSpec) -> dict[str, Any]:
    arguments = _text({} if call.args is None else call.args)
    return {"id": id_, "type": "function", "function": {"name": call.call, "arguments": arguments}}


def _result(id_: str, call: CallSpec) -> dict[str, Any]:
    ending = {"content": _text(call.result)} if call.error is None else {"content": call.error, "is_error": True}
    return {"role": "tool", "tool_call_id": id_, **ending}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
