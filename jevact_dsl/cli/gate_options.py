"""The options of every command that judges."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from jevact_dsl.cli.judge_options import engine_option, record_option, reviewer_option

if TYPE_CHECKING:
    from jevact_dsl.conversation import Tool
    from jevact_dsl.gate import Gate
    from jevact_dsl.judge import Judge
    from jevact_dsl.language import Policy


def _read_tool_files(
    _context: click.Context, _option: click.Parameter, files: tuple[str, ...]
) -> "dict[str, Tool] | None":
    from jevact_dsl.conversation.tools import merge_tools
    from jevact_dsl.language import load_tools

    return merge_tools((file, load_tools(file)) for file in files) if files else None


now_option = click.option(
    "--now", metavar="TIME", help="The clock, such as 2025-01-31T14:30; without a zone, in the policy's."
)
tools_option = click.option(
    "--tools",
    metavar="FILE",
    multiple=True,
    callback=_read_tool_files,
    help="Tool schemas, in place of the policy's own. May be repeated.",
)

_OPTIONS = [
    engine_option,
    reviewer_option,
    click.option("--tuning", metavar="FILE", help="A file written by `jevact tune`."),
    record_option,
    tools_option,
    click.option("--arm", metavar="ARM", help="An ablation: code, questions or, in the loop, placebo or random:RATE."),
]


@dataclass(frozen=True, slots=True)
class GateOptions:
    """The options that say which gate to make."""

    engine: str | None = None
    reviewer: str | None = None
    tuning: str | None = None
    record: str | None = None
    tools: "dict[str, Tool] | None" = None
    arm: str | None = None

    def gate(
        self,
        policy: "str | Policy",
        default_engine: str | None = "small",
        *,
        judge: "Judge | None" = None,
        defer: bool = False,
        **settings: Any,
    ) -> "Gate":
        """`judge` takes the place of the engine. The default engine is not loaded for a policy that asks nothing."""
        from jevact_dsl.gate import Gate
        from jevact_dsl.gate.arms import Arm
        from jevact_dsl.judge.registry import configured_engine, load_judge
        from jevact_dsl.language import load_policy

        loaded = load_policy(policy, self.tools) if isinstance(policy, str) else policy
        needs_a_judge = bool(loaded.scopes) if self.reviewer else loaded.has_questions
        name = self.engine or configured_engine() or (default_engine if needs_a_judge else None)
        if judge is None and name and Arm.read(self.arm).needs_a_judge:
            judge = load_judge(name, defer=defer)
        reviewer: str | Judge | None = self.reviewer
        if self.record:
            from jevact_dsl.judge.recording import Recorder

            if reviewer_name := self.reviewer or (judge and judge.reviewer):
                # A recording holds the answers of one judge.
                reviewer = Recorder(load_judge(reviewer_name), f"{self.record}.reviewer")
            judge = Recorder(judge, self.record) if judge else None
        return Gate(loaded, judge, reviewer=reviewer, arm=self.arm, **{"tuning": self.tuning, **settings})

    @contextmanager
    def gate_for_one_check(self, policy: "Policy", **settings: Any) -> "Iterator[Gate]":
        """Its model is loaded only if a question is put. If that fails, the check stops before anything is stored."""
        from jevact_dsl.judge.wrappers import DeferredLoadError

        try:
            with self.gate(policy, defer=True, **settings) as gate:
                yield gate
        except DeferredLoadError as failure:
            raise failure.error from None


def gate_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, which reach the command as one, `options`."""

    @wraps(command)
    def gathered(*arguments: Any, **keywords: Any) -> Any:
        options = GateOptions(**{field.name: keywords.pop(field.name) for field in fields(GateOptions)})
        return command(*arguments, options=options, **keywords)

    for option in reversed(_OPTIONS):
        gathered = option(gathered)
    return gathered
