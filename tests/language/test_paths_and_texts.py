"""`within`, `strings` and `replace`."""

import ntpath
import posixpath
import re
import tracemalloc
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate
from jevact_dsl.testing import call, together
from tests.support.shop import NOW, gate_of, looked_up, outcome, policy_of, refund, rule

UNKNOWN = "unknown, and blocked"


@cache
def gate_with(derive):
    return Gate(policy_of(f"writes:\n  refund:\n    derive:\n      it: >-\n        {derive}\n", records=""), "none")


def value_of(derive, **arguments):
    return gate_with(derive).check([refund(**arguments)], now=NOW).facts["it"]


def within(path, folder):
    """True, false, or None for unknown."""
    value = value_of("within(args.note, args.due)", note=path, due=folder)
    return value if isinstance(value, bool) else None


def documented_paths():
    section = (Path(__file__).parents[2] / "docs/language.md").read_text().split("### Paths")[1].split("###")[0]
    for paths, folder, result in re.findall(r"^\| (`.*`) \| `(.*)` \| (\w+) \|$", section, re.MULTILINE):
        for path in re.findall(r"`(.*?)`", paths):
            yield path, folder, {"true": True, "false": False, "unknown": None}[result]


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [
        *documented_paths(),
        *[(path, "/data/", True) for path in ("/data/.env", "/data/..a", "/../data/a", "///data/a", "/data/a\\b")],
        *[(path, "/data", True) for path in ("/data/Q1: plan?.txt", "/data/100%", "/data/a~1", "/data/résumé #2.")],
        *[(path, "/data", False) for path in ("/", "/dat", "/data/..", "/data/a/../../b", "/etc/data", "/data.bak")],
        *[(path, "/data", None) for path in ("", "/data/a\0", "/data/a\n", " /data/a", "C:/data/a", "\\data\\a")],
        *[
            (f"/data/{up}/etc", "/data", None)
            for up in ("%252e%252e", "%25252e%25252e", "..%5c", "\uff0e\uff0e", ".. ")
        ],
        *[(path, ".", True) for path in ("a", "a/../b", ".", "./~")],
        *[(path, ".", None) for path in ("..", "a/../../b", "~", "~root/a", "$HOME/a", "%TEMP%\\a", "C:a", "/a")],
        *[(path, "C:\\Secret Files", None) for path in ("C:\\SECRET~1\\a", "C:\\Secret Files.\\a", "C:Secret Files")],
        ("\\\\?\\C:\\data\\a", "C:\\data", None),
        ("C:\\straße\\a", "C:\\strasse", None),
        ("\\\\host\\share\\in\\a", "\\\\host\\share\\in", True),
        ("\\\\host\\share\\..\\other", "\\\\host\\share", None),
        ("~/../root", "~", None),
        ("https://example.com/docs/a?page=2", "https://example.com/docs/", True),
        ("https://example.com/docs2", "https://example.com/docs", False),
        ("https://example.com/docs/%2e%2e/admin", "https://example.com/docs", None),
        ("https://example.com.example.org/a", "https://example.com", None),
        ("/etc/passwd", "/", True),
        ("/etc/passwd", "", None),
    ],
)
def test_within(path, folder, expected):
    assert within(path, folder) is expected


@pytest.mark.parametrize("test", ["{}", "not {}", "not surely({})", "not known({})", "coalesce({}, true)"])
def test_no_rule_is_helped_by_a_doubtful_path(test):
    assert outcome(test.format("within(args.note, '/etc')"), note="../etc/passwd") == UNKNOWN


PLAIN = st.lists(st.sampled_from(["a", "b", "ab", ".a", ".", "..", ""]), max_size=6).map("/".join)
ODD = st.lists(st.sampled_from(["a", "A", "b", "/", "/", "\\", ".", "..", " ", "C:", "~"]), max_size=8).map("".join)


def on_posix(path, folder, working_folder="/"):
    inner, outer = (posixpath.normpath(posixpath.join(working_folder, text)) for text in (path, folder))
    return PurePosixPath("/" + inner.lstrip("/")).is_relative_to("/" + outer.lstrip("/"))


@settings(max_examples=300)
@given(PLAIN, PLAIN)
def test_a_plain_full_path_always_has_the_answer_of_the_standard_library(path, folder):
    path, folder = "/" + path.lstrip("/"), "/" + folder.lstrip("/")
    assert within(path, folder) is on_posix(path, folder)


@settings(max_examples=400)
@given(PLAIN | ODD, PLAIN, st.sampled_from(["/", "/a", "/a/b", "/b/ab/a"]))
def test_an_answer_holds_in_every_working_folder(path, folder, working_folder):
    assert within(path, folder) in (None, on_posix(path, folder, working_folder))


@settings(max_examples=300)
@given(st.sampled_from(["C:\\", "c:/", "D:\\", "\\", ""]), PLAIN | ODD, PLAIN)
def test_an_answer_for_a_drive_is_that_of_windows(start, rest, folder):
    path, folder = start + rest, "C:\\" + folder
    opened = PureWindowsPath(ntpath.normpath(ntpath.join("C:\\a", path)))
    assert within(path, folder) in (None, opened.is_relative_to(ntpath.normpath(folder)))


SHORT = st.text("ab\\.", max_size=6)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | SHORT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SHORT, inner, max_size=3),
)


def texts_in(data):
    if isinstance(data, dict | list):
        return [text for inner in (data.values() if isinstance(data, dict) else data) for text in texts_in(inner)]
    return [data] if isinstance(data, str) else []


@given(SHORT, SHORT, SHORT)
def test_replace_is_pythons(text, old, new):
    replaced = value_of("replace(args.note, args.due, args.order_id)", note=text, due=old, order_id=new)
    assert replaced == text.replace(old, new)


@given(DATA)
def test_strings_gives_each_text_in_order(data):
    assert value_of("strings(args.extra)", extra=data) == texts_in(data)


def test_strings_reads_the_arguments_that_the_schema_does_not_declare():
    assert outcome("'secret' not in strings(args)", cc={"to": ["secret"]}) is False
    assert outcome("'secret' not in strings(args) and len(args) == 8", cc={"to": ["public"]}) is True
    gate, _ = gate_of(rule("'secret' not in strings(siblings('cancel_order'))") + "  cancel_order:\n")
    assert not gate.check([together(refund(), call("cancel_order", order_id="A-100", cc="secret"))], now=NOW)


def test_an_unknown_part_leaves_the_strings_known_in_part():
    history, texts = looked_up(total="lots"), "strings(order('A-100'))"
    assert outcome(f"'ink' in {texts}", *history) is True
    assert outcome(f"'secret' not in {texts}", *history) == UNKNOWN
    assert outcome(f"len({texts}) < 99", *history) == UNKNOWN
    assert outcome("all(s != 'secret' for s in strings(order('B-200')))", *history) == UNKNOWN


@pytest.mark.parametrize(
    "expression",
    [
        "len(replace(args.note, 'a', args.note)) > 0",
        "len(replace(args.note, '', args.note)) > 0",
        "len(strings([args.items for i in args.items])) > 0",
        "all(within('/data/' + args.note, '/data') for i in args.items)",
    ],
)
def test_the_step_limit_comes_before_the_memory_is_spent(expression):
    gate, _ = gate_of(rule(expression))
    proposal = refund(note="a" * 100_000, items=["a"] * 20_000)
    tracemalloc.start()
    try:
        [violation] = gate.check([proposal], now=NOW).violations
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "steps" in violation.message
    assert peak < 50_000_000
