"""Runs one compile, from the input files to the output folder."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from jevact_dsl import limits
from jevact_dsl.authoring.compiler.assembly import POLICY_FILE, PROSE_FILE, TOOLS_FILE, part_name, suite, suite_file
from jevact_dsl.authoring.compiler.checks import AnswerChecks
from jevact_dsl.authoring.compiler.coverage import measure_coverage
from jevact_dsl.authoring.compiler.dialogue import Dialogue
from jevact_dsl.authoring.compiler.log_policy import for_logs
from jevact_dsl.authoring.compiler.model import file_name
from jevact_dsl.authoring.compiler.output_folder import OutputFolder
from jevact_dsl.authoring.compiler.pipeline import Compiled, Pipeline
from jevact_dsl.authoring.compiler.prose import Prose
from jevact_dsl.authoring.compiler.report import REPORT_FILE, CompileReport, measure_effect
from jevact_dsl.authoring.starter.writing import read_schemas
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.policy_tests.running import run_tests
from jevact_dsl.evaluation.quota_use import trial_gate
from jevact_dsl.evaluation.replay.replaying import replay_runs
from jevact_dsl.evaluation.tuning import Tuned, tune_on
from jevact_dsl.files import read_text
from jevact_dsl.gate.proposal import read_now
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.judge.tuning import Tuning, dump_tuning
from jevact_dsl.language import Policy, load_policy
from jevact_dsl.logs.runs import Run

_HEADER = (
    f"Compiled from {PROSE_FILE} by a model: review it, starting from {REPORT_FILE}. It is yours to edit, and "
    "`jevact compile` will not overwrite your edits without --force."
)


@dataclass(frozen=True)
class Compilation:
    """The inputs of `jevact compile` and its three stages: `ask` the model, `write` the files and `tune`."""

    checks: AnswerChecks
    copies: dict[str, str]
    """The prose and the tool schemas, which the policy keeps beside it."""
    inputs: Sequence[Path]
    folder: OutputFolder
    now: str | None

    @classmethod
    def of(cls, prose_file: str, tool_files: Sequence[str], folder: OutputFolder, now: str | None) -> "Compilation":
        """Refuses what cannot work before any model is paid."""
        prose, (schemas, tools) = read_text(prose_file, limits.COMPILE_PROSE_BYTES), read_schemas(*tool_files)
        if not prose.strip():
            raise InputError(f"{prose_file} is empty")
        read_now(now, UTC)
        copies = {PROSE_FILE: prose, TOOLS_FILE: schemas}
        folder.protect({**copies, POLICY_FILE: None, REPORT_FILE: None})
        return cls(AnswerChecks(Prose(prose), tools), copies, [Path(prose_file), *map(Path, tool_files)], folder, now)

    def ask(self, dialogue: Dialogue, runs: Sequence[Run]) -> Compiled:
        return asyncio.run(Pipeline(self.checks, dialogue, runs, self.now).run())

    def write(self, compiled: Compiled, runs: Sequence[Run]) -> CompileReport | None:
        """None if there is nothing to write yet, or if it would put a partial policy in the place of an earlier one."""
        parts, unreviewed = compiled.parts, compiled.unreviewed
        if not (parts and unreviewed) or (compiled.failures and (self.folder.path / POLICY_FILE).exists()):
            return None
        suites = {
            str(suite_file(name)): to_yaml(suite(part), _about(part_name(name))) for name, part in parts.tested.items()
        }
        files = {POLICY_FILE: to_yaml(parts.policy(with_files=True), _HEADER), **self.copies, **suites}
        before = self.checks.valid(unreviewed)
        effect = measure_effect(before, self.checks.valid(parts), runs, self.now) if runs else None
        self.folder.write(files, self.inputs)
        policy = load_policy(self.folder.path / POLICY_FILE)
        report = CompileReport(
            policy=policy,
            files=[self.folder.path / name for name in (*files, REPORT_FILE)],
            coverage=measure_coverage(policy, parts, self.checks.prose),
            tests=run_tests(policy, [self.folder.path / name for name in suites]),
            effect=effect,
            verdicts=compiled.verdicts,
            changes=compiled.changes,
            flaws={name: flaws for name, flaws in sorted(compiled.flaws.items()) if flaws},
            failures=dict(sorted(compiled.failures.items())),
        )
        self.folder.write({REPORT_FILE: report.to_markdown()}, self.inputs)
        self.folder.remove_stale_tests(suites)
        return report

    def tune(self, policy: Policy, engine: str, runs: Sequence[Run], tell: Callable[[str], None]) -> tuple[Tuned, Path]:
        name = f"{file_name(engine)}.tuning.yaml"
        self.folder.protect({name: None})
        with trial_gate(for_logs(policy, runs), load_judge(engine), tuning=Tuning()) as gate:
            tell(f"Tuning: the judge {gate.judge.name} reads the logged runs.")
            tuned = tune_on(gate, replay_runs([gate], runs, now=self.now, ask_everything=True))
        self.folder.write({name: dump_tuning(tuned.tuning)}, self.inputs)
        return tuned, self.folder.path / name


def _about(name: str) -> str:
    return f"Tests for {name}. `jevact test` runs them. The first rule that a case expects is the one that it is for."
