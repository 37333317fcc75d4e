"""How a question's options are put to a language model that answers in text."""

from string import ascii_uppercase

from jevact_dsl.judge import Option, Question

LETTERS = len(ascii_uppercase)


def labels(question: Question) -> list[str]:
    """What the model says to pick each option, in the options' order."""
    count = len(question.options)
    if question.is_yes_no:
        return ["no", "yes"]
    return list(ascii_uppercase[:count]) if count <= LETTERS else [str(number + 1) for number in range(count)]


def option_lines(question: Question) -> list[str]:
    if question.is_yes_no:
        return [f"- {_described(option)}" for option in reversed(question.options)]
    return [f"({label}) {_described(option)}" for label, option in zip(labels(question), question.options, strict=True)]


def _described(option: Option) -> str:
    return f"{option.name}: {option.description}" if option.description else option.name
