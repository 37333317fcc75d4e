import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jevact_dsl.authoring.compiler
from jevact_dsl.authoring.compiler.answers import UnreadableAnswer, read_answer
from jevact_dsl.authoring.compiler.prose import Prose
from jevact_dsl.authoring.yaml_writer import commented, to_yaml
from jevact_dsl.language import FUNCTIONS, HISTORY_FUNCTIONS, DiagnosticReport, RuleSpec, SourceFile, parse_yaml
from tests.compiler.storage import Script

CLEAN = "rules:\n  small: >-\n    args.size < 5\nunenforced: []\n"
DATA = {"rules": {"small": "args.size < 5"}, "unenforced": []}
SAVED_AS = {
    "bare": CLEAN,
    "fenced": f"```yaml\n{CLEAN}```",
    "fenced without a language": f"```\n{CLEAN}```\n",
    "tildes": f"~~~yml\n{CLEAN}~~~\n",
    "with chatter": f"Sure! Here it is:\n\n```yaml\n{CLEAN}```\n\nNote: let me know if it helps.",
    "with chatter and no fence": f"Here you are:\n\n{CLEAN}\nI hope that helps!\n",
    "with a closing note and no fence": f"{CLEAN}\nNote: the limit is strict.\n",
    "beside a snippet": f"The key rule:\n```yaml\nrules: {{}}\n```\nIn full:\n```yaml\n{CLEAN}```\n```sh\nls\n```",
    "after thinking": f"<think>\n```yaml\nrules: {{a: a longer, unfinished draft of it\n</think>\n{CLEAN}",
    "from Windows": "\ufeff" + f"```yaml\n{CLEAN}```".replace("\n", "\r\n"),
    "indented in a list": "1. The answer:\n" + "".join(f"   {line}\n" for line in f"```yaml\n{CLEAN}```".split("\n")),
    "with trailing spaces": CLEAN.replace("\n", " \n"),
    "as a document": f"---\n{CLEAN}...\n",
    "as JSON": json.dumps(DATA, indent=2),
    "as JSON on a line": json.dumps(DATA),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_an_answer_is_read_however_it_was_saved(text):
    assert read_answer(text, DATA) == DATA


@given(
    st.lists(
        st.sampled_from(
            [*CLEAN.split("\n"), "```", "```yaml", "- ", "{", '"', "#", "\n", "\n", "\t", "\x00", "&a", "*a"]
        )
    )
)
@example(["rules:{"])
def test_any_text_is_read_or_refused(pieces):
    try:
        assert isinstance(read_answer("".join(pieces), DATA), dict)
    except UnreadableAnswer as unreadable:
        assert unreadable.problems


_TRICKY = [
    "no",
    "null",
    "1e3",
    "007",
    "0o7",
    "1_0",
    "<<",
    "=",
    "~",
    ": ",
    " #",
    "'",
    '"',
    "{",
    "- ",
    "? ",
    ",",
    " ",
    "\n",
    "word " * 30,
]
_TEXTS = st.lists(st.sampled_from(_TRICKY) | st.text(max_size=3), max_size=5).map("".join)
_KEYS = st.builds(commented, _TEXTS | st.sampled_from(["args", "shape"]), st.text(max_size=9))
_VALUES = st.recursive(
    _TEXTS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=12,
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=3), st.text(max_size=9))
def test_what_is_written_reads_back_the_same_whatever_the_comments(data, header):
    report = DiagnosticReport()
    assert parse_yaml(SourceFile("", to_yaml(data, header)), report).data == data
    assert not report.diagnostics


PROSE = Prose(
    "# Limits\n\n1. Never exceed **$500** a day,\n   unless it’s approved.\n2. Log it.\n\n"
    "每天不得超过五百元的限额。请记录。\n"
)


@pytest.mark.parametrize(
    ("quote", "exact"),
    [
        ("never exceed $500 a day, unless it's approved", "Never exceed **$500** a day, unless it’s approved."),
        ("Never exceed ... it's approved.", "Never exceed ... it’s approved."),
        ("unless it's approved. Log it.", "unless it’s approved. 2. Log it."),
        ("每天不得超过五百元的限额", "每天不得超过五百元的限额。"),
        ("Never exceed $600 a day", None),
        ("Never exceed $50", None),
        ("exceed ... a week", None),
        ("it", None),
        ("...", None),
    ],
)
def test_a_quotation_is_found_by_its_words(quote, exact):
    assert PROSE.exactly(quote) == exact


def test_passages_are_sentences_and_list_entries():
    assert [(passage.heading, passage.line, passage.text) for passage in PROSE.passages()] == [
        ("Limits", 3, "Never exceed **$500** a day, unless it’s approved."),
        ("Limits", 5, "Log it."),
        ("Limits", 7, "每天不得超过五百元的限额。"),
        ("Limits", 7, "请记录。"),
    ]


def test_the_prompts_describe_the_language_in_its_own_words(desk):
    script = Script()
    desk.compile(script)
    prompt = script.prompts["write.resize_volume"]
    for function in (*FUNCTIONS.values(), *HISTORY_FUNCTIONS.values()):
        assert f"`{function.usage}`: {function.summary}" in prompt
    assert RuleSpec.model_fields["require"].description in prompt


def test_the_prompts_hold_no_term_of_the_bundled_domains():
    terms = (
        r"\b(airline|flight|cabin|baggage|passenger|reserv|booking|insurance|certificate|travel|refund|retail|product"
        r"|exchange[ds]|deliver|address\b|payment|gift|cheap|telecom|phone|roam|abroad|bill|refuel|suspen|customer)"
    )
    prompts = list((Path(jevact_dsl.authoring.compiler.__file__).parent / "prompts").iterdir())
    assert prompts
    assert [found for path in prompts for found in re.findall(terms, path.read_text(), re.IGNORECASE)] == []
