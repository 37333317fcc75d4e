"""The parser against grammar/expression.lark, and against Python's precedence, which that file follows."""

import ast
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.language import Code, Mistake, SourceFile
from jevact_dsl.language.syntax.parser import parse_expression
from jevact_dsl.language.syntax.source import Fragment

ATOMS = ["a", "b", "true", "1", "2.5", "1_000", ".5e3", "'it\\'s'", '"and"']
INFIX = ["or", "and", "<", "==", "in", "not in", "+", "-", "*", "//", "%"]
MARKS = [*INFIX, *["not", "if", "else", "for", "(", ")", "[", "]", "{", "}", ",", ":", ".", "=", "!", "$"]]
OPERATIONS = [*(f"E {symbol} E" for symbol in INFIX), "not E", "- E", "( E )", "E if E else E", "a [ E ]"]
FORMS = [
    *OPERATIONS,
    *("E . a", "E [ : E ]", "E [ E : ]", "f ( )", "f ( E , E , )", "( E , )", "[ ]", "[ E , E ]", "{ }", "{ E , E }"),
    *("{ E : E , E : E }", "f ( E for a in E )", "[ E for a , ( b , c ) in E if E for d in E ]", "( E for a in E )"),
]


def words(random, forms, depth=3):
    if depth == 0 or random.random() < 0.2:
        return [random.choice(ATOMS)]
    form = random.choice(forms).split()
    return [word for part in form for word in (words(random, forms, depth - 1) if part == "E" else [part])]


def parse(text):
    return parse_expression(Fragment(SourceFile("policy.yaml", text), 0, len(text), text).span)


@pytest.fixture(scope="module")
def lark():
    return pytest.importorskip("lark")


@pytest.fixture(scope="module")
def grammar(lark):
    return lark.Lark(files("jevact_dsl.grammar").joinpath("expression.lark").read_text(), parser="lalr")


@settings(max_examples=500, derandomize=True, deadline=None)
@given(random=st.randoms(use_true_random=True))
def test_it_takes_what_the_grammar_takes_and_stops_where_that_stops(lark, grammar, random):
    written = words(random, FORMS)
    if random.random() < 0.6:
        place = random.randrange(len(written))
        written[place : place + random.randrange(2)] = random.sample(MARKS + ATOMS[:4], random.randrange(2))
    text = " ".join(written)
    try:
        grammar.parse(text)
    except lark.UnexpectedInput as error:
        with pytest.raises(Mistake) as raised:
            parse(text)
        is_at_the_end = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        # After an operand, the grammar reads `.5` as a field's dot and a number.
        if ".5e3" not in text:
            assert raised.value.span.start == (len(text) if is_at_the_end else error.pos_in_stream)
    else:
        assert parse(text).span.text in text


def bracketed(node):
    """Python's reading of an expression, with brackets round each part."""
    match node:
        case ast.BoolOp(op, values):
            return f" {type(op).__name__.lower()} ".join(f"({bracketed(value)})" for value in values)
        case ast.Name() | ast.Constant():
            return ast.unparse(node)
    for name, child in ast.iter_fields(node):
        if isinstance(child, ast.expr):
            setattr(node, name, ast.Name(f"({bracketed(child)})"))
    if isinstance(node, ast.Compare):
        node.comparators = [ast.Name(f"({bracketed(operand)})") for operand in node.comparators]
    return ast.unparse(node)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_precedence_is_pythons(random):
    text = " ".join(words(random, OPERATIONS))
    try:
        python = ast.parse(text, mode="eval").body
    except SyntaxError:
        return
    assert parse(text) == parse(bracketed(python))


@pytest.mark.parametrize("opening", ["(", "f(", "a[", "- ", "not ", "a if a else ", "a or a < a + ["])
def test_deep_nesting_is_a_mistake_and_no_crash(opening):
    with pytest.raises(Mistake) as raised:
        parse(opening * 700 + "a")
    assert raised.value.code == Code.TOO_LARGE


def test_the_deepest_expression_that_is_allowed():
    assert parse("a + (" * 63 + "a" + ")" * 63).depth == 64


def test_a_keyword_is_a_whole_word():
    assert parse("order.in").text == "in"
    with pytest.raises(Mistake, match="unexpected `order`"):
        parse("a order")
