"""`files:DIR`: each prompt is a file, and its answer a file beside it."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from jevact_dsl.authoring.compiler.model import Answer, Model, Prompt, Unanswered, estimated
from jevact_dsl.files import read_text, write_text

_POLL_SECONDS = 0.5


class FileModel(Model):
    """Writes each prompt to a folder, and reads the answer that someone saves beside it."""

    retry_advice = "replace or delete their answer files, and run the command again"

    def __init__(
        self, folder: Path, on_wait: Callable[[Unanswered], None] | None = None, *, private: bool = False
    ) -> None:
        """With `on_wait`, a missing answer is announced and waited for. `private` prompts are their owner's alone."""
        self.folder, self._on_wait, self._private = folder, on_wait, private
        self.destination = f"files in {folder}, and so to whichever model you give them"

    async def ask(self, prompt: Prompt) -> Answer:
        files = Unanswered(self.folder / f"{prompt.key}.prompt.md", self.folder / f"{prompt.key}.answer.md")
        if not files.answer.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_text(files.prompt, prompt.text, private=self._private)
            if self._on_wait is None:
                raise files
            self._on_wait(files)
            await _written(files.answer)
        return estimated(prompt, read_text(files.answer))


async def _written(path: Path) -> None:
    """Returns once the file has content and has stopped growing."""
    before, size = 0, 0
    while not size or size != before:
        await asyncio.sleep(_POLL_SECONDS)
        before, size = size, path.stat().st_size if path.exists() else 0
