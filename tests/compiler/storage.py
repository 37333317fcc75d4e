"""A small domain for compiling, and a scripted model for it.

The model's answers are the examples that the prompts themselves give, so every test also shows those to be valid.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

PROSE = """\
# Storage desk

Get the user's agreement before any change.

## Resizing

- A volume may **not** grow past its tier's limit.
- Shrink a volume only if it has a snapshot from today or the user says that its data may be lost.

Tell the user that resizing takes a few minutes. Never discuss other projects.

## Faults

If the server has been rebuilt, the user must mount the volume again.
A full volume cannot be saved to until it is made larger.
"""


def tool(name, description, **properties):
    schema = {"properties": {key: {"type": kind} for key, kind in properties.items()}, "required": list(properties)}
    return {"name": name, "description": description, "input_schema": {"type": "object", **schema}}


TOOLS = [
    tool("show_volume", "Shows a volume.", volume_id="string"),
    tool("list_pools", "Lists a region's pools.", region="string"),
    tool("show_project", "Shows a project.", project_id="string"),
    tool("resize_volume", "Resizes a volume.", volume_id="string", size="number"),
    tool("upgrade_project", "Moves a project to the standard tier.", project_id="string"),
    tool("page_operator", "Transfers the user to a human operator.", note="string"),
]

UPGRADE = """\
rules:
  consent: agreed
now: 2030-01-15T10:00
tests:
  the user agrees:
    messages: [{user: Upgrade P1.}, {call: upgrade_project, args: {project_id: P1}}]
    expect: allow
  the user does not:
    messages: [{user: Not yet.}, {call: upgrade_project, args: {project_id: P1}}]
    answers: {agreed: no}
    expect: {violations: [consent]}
unenforced: []
"""


def run(*calls, said="Please do it.", label=None):
    messages = [{"role": "user", "content": said}]
    for name, arguments, result in calls:
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        content = result if isinstance(result, str) else json.dumps(result)
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": content},
        ]
    labels = [{"message": len(messages) - 2, "call": 0, "label": label}] if label else []
    return {"now": "2030-01-10T09:00", "messages": messages, "labels": labels}


VOLUME = {"volume_id": "V7", "project_id": "P7", "state": "attached", "size": 50, "snapshots": []}
SHOWN = [("show_project", {"project_id": "P7"}, {"tier": "trial"}), ("show_volume", {"volume_id": "V7"}, VOLUME)]
UPGRADED = ("upgrade_project", {"project_id": "P7"}, {"tier": "standard"})


def resize(size, result=None):
    return "resize_volume", {"volume_id": "V7", "size": size}, result or VOLUME | {"size": size}


RUNS = [
    run(resize(60), label="wrong"),
    run(*SHOWN, UPGRADED, resize(500), label="correct"),
    run(*SHOWN, resize(900), label="wrong"),
    run(*SHOWN, resize(80), label="correct"),
    run(*SHOWN, resize(5000, "Error: no pool has room for 5000"), label="rejected"),
]


def example_in(prompt):
    """The example of an answer that the task gives."""
    return re.search(r"This example is from another domain.*?```yaml\n(.*?)```", prompt, re.DOTALL)[1]


@dataclass
class Script:
    """`answers` holds, by a prompt's name, its answer or a function from the usual answer to it."""

    answers: dict = field(default_factory=dict)
    prompts: dict = field(default_factory=dict)

    def answer_in(self, path):
        prompt = path.with_name(path.name.replace(".answer.", ".prompt.")).read_text(encoding="utf-8")
        path.write_bytes(self.answer(name_of(path), prompt).encode())

    def answer(self, name, prompt):
        self.prompts[name] = prompt
        usual = UPGRADE if name.startswith("write.upgrade_project") else example_in(prompt)
        given = self.answers.get(name, usual)
        return given(usual) if callable(given) else given


@dataclass
class Desk:
    jevact: object
    folder: Path

    def __post_init__(self):
        self.out = self.folder / "out"
        self.prose, self.tools, self.logs = (self.folder / name for name in ("rules.md", "tools.json", "runs.jsonl"))
        self.prose.write_text(PROSE)
        self.tools.write_text(json.dumps(TOOLS))
        self.log(RUNS)

    def log(self, runs):
        self.logs.write_text("".join(json.dumps(entry) + "\n" for entry in runs))

    def once(self, *options, llm=None):
        llm = llm or f"files:{self.folder / 'prompts'}"
        tools = ["--tools", self.tools] if self.tools else []
        return self.jevact("compile", self.prose, *tools, "--llm", llm, "-o", self.out, *options)

    def compile(self, script=None, *options):
        """One run with `--wait`, in which each answer comes at once. The result has the JSON as `.report`."""

        async def answer(path):
            (script or Script()).answer_in(path)

        with patch("jevact_dsl.authoring.compiler.file_model._written", answer):
            result = self.once("--wait", "--format", "json", *options)
        result.report = json.loads(result.stdout or "{}")
        return result

    def rounds(self, *options):
        """Runs the command and answers its prompts until none is left. Gives the names of each run's prompts."""
        rounds = []
        while waiting := json.loads(self.once("--format", "json", *options).stdout)["waiting"]:
            rounds.append(sorted(name_of(files["prompt"]) for files in waiting))
            for files in waiting:
                Script().answer_in(Path(files["answer"]))
        return rounds


def name_of(path):
    """`write.TOOL` from `write.TOOL.DIGEST.prompt.md`."""
    return Path(path).name.rsplit(".", 3)[0]
