"""What the compiler needs of a language model."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

_KEY_FORMAT = 1
_NAME_CHARACTERS = 120


@dataclass(frozen=True)
class Prompt:
    """One task for the model."""

    name: str
    """Its place in the compile, such as `write.TOOL.repair1`."""
    start: tuple[str, ...]
    """The blocks that other prompts begin with too, each of which a provider may cache."""
    task: str
    basis: str
    """Stands for the first block in the key. It leaves out what may change without the prompt being asked again."""

    @property
    def text(self) -> str:
        return "".join(self.start) + self.task

    @property
    def key(self) -> str:
        """The name under which the answer is kept."""
        keyed = "".join([self.basis, *self.start[1:], self.task])
        digest = sha256(f"{_KEY_FORMAT}\n{self.name}\n{keyed}".encode(errors="replace")).hexdigest()
        return f"{file_name(self.name)}.{digest[:12]}"


@dataclass(frozen=True)
class Answer:
    """The model's reply to a prompt, and what it cost."""

    text: str
    cut_off: bool = False
    cached: bool = False
    tokens_in: int = 0
    tokens_out: int = 0
    estimated: bool = False
    """Whether the tokens are reckoned from the texts' lengths."""
    tokens_cached: int = 0
    """Of `tokens_in`, those that the provider read from its cache."""
    tokens_written: int = 0
    """Of `tokens_in`, those that it wrote to its cache."""


class Unanswered(Exception):
    """A prompt that waits in a file for its answer."""

    def __init__(self, prompt: Path, answer: Path) -> None:
        super().__init__(prompt, answer)
        self.prompt, self.answer = prompt, answer


class Model(ABC):
    """A language model that the compiler can ask, through an API or through files."""

    destination: str
    """Where prompts go, for the notice that comes before the first one."""
    retry_advice: str

    @abstractmethod
    async def ask(self, prompt: Prompt) -> Answer:
        """Raises `JudgeError` if the model cannot be reached."""

    def forget(self, prompt: Prompt) -> None:  # noqa: B027
        """Called for the prompts of a part that failed, so that the next compile can do better."""

    async def close(self) -> None: ...  # noqa: B027


def file_name(name: str) -> str:
    """Neither a path nor a hidden file."""
    return re.sub(r"^\.", "%2E", quote(name, safe="", errors="replace"))[:_NAME_CHARACTERS]


def estimated(prompt: Prompt, text: str, *, cut_off: bool = False) -> Answer:
    return Answer(text, cut_off, tokens_in=len(prompt.text) // 4, tokens_out=len(text) // 4, estimated=True)
