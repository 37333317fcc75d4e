"""The engine `files:DIR`: each request is a prompt in a file, and any chat model's reply a file beside it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveInt

from jevact_dsl.judge import Engine, Judge, JudgeError, Question, Reply, State, Usage, read_text, write_text
from jevact_dsl.judge.recording import text_key

# Some four characters of English and JSON make a token.
_CHARACTERS_IN_A_TOKEN = 4


class FilesJudge(Judge):
    """Writes the prompt that the chat engines send, and fails until its answer has been saved."""

    one_request = True

    def __init__(self, folder: Path, context_tokens: int) -> None:
        self._folder = folder
        self.context_tokens = context_tokens

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        from jevact_engines.generative.stated import read_reply, write_prompt

        prompt = write_prompt(state, questions).text
        prompt_file, answer_file = (self._folder / f"{text_key(prompt)[:16]}.{end}.md" for end in ("prompt", "answer"))
        if not answer_file.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            write_text(prompt_file, prompt)
            raise JudgeError(
                f"a prompt in {self._folder} has no answer yet; give each NAME.prompt.md to a chat model in a fresh "
                "chat, save its reply as NAME.answer.md, and run this again"
            )
        try:
            reply = read_reply(read_text(answer_file), questions)
        except JudgeError as error:
            raise JudgeError(_unusable(answer_file, str(error))) from None
        failure = reply.failure and _unusable(answer_file, reply.failure)
        return replace(reply, usage=Usage(len(prompt) // _CHARACTERS_IN_A_TOKEN), failure=failure)


def _unusable(answer_file: Path, why: str) -> str:
    return f"{answer_file}: {why}; replace or delete the file"


def load(folder: str, /, *, context_tokens: PositiveInt = 32_000) -> Judge:
    return FilesJudge(Path(folder).expanduser(), context_tokens)


ENGINE = Engine("Any chat model, through prompts and answers saved as files", load, target="DIR")
