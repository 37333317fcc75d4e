"""The terms under which a text's values are filed, and the terms under which a value is looked for.

A term is a word's spelling, several of them with spaces between, or a number or code behind a mark that starts no word.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import filterfalse
from typing import NamedTuple
from urllib.parse import unquote

from jevact_dsl.language.patterns import compile_later
from jevact_dsl.language.search.characters import HANGUL, caseless, plain
from jevact_dsl.language.search.commas import with_lists_spaced
from jevact_dsl.language.search.numbers import LONGEST_NUMBER, Style, number_text, read_numbers
from jevact_dsl.language.search.tokens import Token, is_exact, joined, spelling, tokens_in

_SURROUNDINGS = 12
_DIGIT = compile_later(r"\d")
_LETTER = compile_later(r"[^\W\d_]")
_PLAIN_NUMBER = compile_later(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_AMOUNT = compile_later(r"[-+$€]* ?[\d.,']+ ?[$€]?")

_GROUPS = compile_later(r"(?<![\w.,:/@-])\+?\(?\d++(?:(?:\)[ -]?| ?\(|[ .'-])\d++)++", re.ASCII)
# As a lookahead of `_GROUPS`, this would make a long run of numbers be scanned again from each of them.
_RUNS_ON = compile_later(r"[\w@]|[-.,:/]\w", re.ASCII)
_ONLY_GROUPS = compile_later(r"\+?\(?\d[\d ()-]*|\+?\d\d+(?:\.\d\d+){2,}")
_DATE = compile_later(r"\d{4}([-.])\d\d?\1\d\d?(?!\d)|\d\d?([-.])\d\d?\2\d{4}(?!\d)")
_IBAN = compile_later(r"\b[A-Z]{2}\d\d(?: [A-Z]{4})?(?: (?=[A-Z]{0,3}\d)[A-Z\d]{1,4}\b){2,8}", re.ASCII | re.IGNORECASE)
_SHORTEST_PHONE_NUMBER = 7

_WILDCARD = compile_later(r"\*|(?<!\d)%(?![0-9A-Fa-f]{2})|^[/\\~]+$|^\.\.$")
_LABELLED = compile_later(r"[^\W\d_]{2,}:([^:]+)")
_PATH_AND_PLACE = compile_later(r"([^:@]+\.[A-Za-z]\w{0,7}(?=:)|[^:@/]*+/[^:@]++(?=:\d))")
_SEVERAL_IDS = compile_later(r"[A-Za-z]+-?\d+(?:/[A-Za-z]+-?\d+)+|\d+[A-Za-z]+(?:/\d+[A-Za-z]+)+")
_PERHAPS_A_BREAK = compile_later(r"[/&:,]|--+|\.(?=[A-Z][a-z])")
_LINK_PART = compile_later(r"[/?#&=,;]")
_ID_ENDING_A_LINK_PART = compile_later(r"(?:[a-z]+[-_])*(?:[a-z]+[-_](\d{3,})|[a-z]+(\d{6,}))|(\d+)(?:-[a-z]{2,})+")
_ENDS_IN_HANGUL = compile_later(rf"[{HANGUL}]{{2}}$")
_PARTICLES = "은 는 이 가 을 를 의 에 와 과 도 만 로 으로 에서 에게 께 한테 부터 까지 랑 이랑 하고 에는 에서는 요 이요"
_ENDINGS = "입니다 이에요 예요 이고 이라고 라고 님 님이 님은 님의 님께 님에게 씨 씨가 씨에게"


def number_term(number: int | Decimal) -> str:
    return f"={number_text(number)}"


class Filed(NamedTuple):
    """The terms that a text surely holds, and those that it holds on one reading of several."""

    certain: list[str]
    possible: list[str]


def file_text(text: str, filed: Filed, *, by_program: bool) -> None:
    """Adds a text's words in order, as one entry, and then each value that can be read out of them."""
    text = with_lists_spaced(plain(text), by_program=by_program)
    style = Style.of(text, by_program=by_program)
    words, loose_words = [], []
    for token in tokens_in(text):
        words.append(word := spelling(token))
        if token.kind == "words" or token.text.isalpha():
            loose_words.append(word)
            continue
        loose_words.append(_loosely(token) or word)
        filed.certain.extend(_inner_terms(token))
        if token.kind in ("word", "spaced") and _DIGIT.search(word):
            _file_numbers(token, text, style, filed)
        elif "-" in word and word.replace("-", "").isalpha():
            filed.possible.append(word.replace("-", ""))
    filed.certain.append(" ".join(words))
    if loose_words != words:
        filed.possible.append(" ".join(loose_words))
    filed.certain.extend(_code_terms(text))
    filed.certain.extend(_wildcard_terms(text))


def _file_numbers(token: Token, text: str, style: Style, filed: Filed) -> None:
    before = text[max(0, token.start - _SURROUNDINGS) : token.start]
    if before.lower().endswith("version ") and re.fullmatch(r"\d+\.\d+0", token.text):
        filed.certain.append("#" + token.text)  # Version 1.10 is not 1.1.
        return
    numbers, certain = read_numbers(token.text, before, text[token.end : token.end + _SURROUNDINGS], style)
    (filed.certain if certain else filed.possible).extend(map(number_term, numbers))


def _loosely(token: Token) -> str:
    """The words of "fraud-related" or "cancel/refund". Those could as well be one name, like "prod-db" or "a/b"."""
    if token.kind != "word" or token.text.isalnum() or "@" in token.text or not _LETTER.search(token.text):
        return ""
    if not token.text[0].isalnum():
        return ""  # A path, or a negative number.
    parts = _PERHAPS_A_BREAK.split(token.text)
    return _phrase(" ".join(part if _DIGIT.search(part) else re.sub("[-_]", " ", part) for part in parts))


def _inner_terms(token: Token) -> Iterator[str]:
    """The values inside a token that are whole values too."""
    if token.kind == "date":
        yield number_term(int(max(re.split("[-/.]", token.text), key=len)))
    elif token.kind == "link":
        yield from _link_terms(token.text)
    elif labelled := _LABELLED.fullmatch(token.text):
        yield from _part_terms(labelled[1])
    elif _SEVERAL_IDS.fullmatch(token.text) and len(set(map(len, ids := token.text.split("/")))) == 1:
        yield from map(_phrase, ids)
    if token.kind == "word":
        yield from _path_terms(token.text)


def _path_terms(word: str) -> Iterator[str]:
    """grep writes the path `src/app.py` as `src/app.py:12:`, and find as `./src/app.py`."""
    if ":" in word and (found := _PATH_AND_PLACE.match(word)):
        word = found[0]
        yield _phrase(word)
    if word.startswith("./"):
        yield _phrase(word.removeprefix("./"))


def _link_terms(link: str) -> Iterator[str]:
    address = link.split("://", 1)[-1]
    yield caseless(address)
    yield caseless(address.removeprefix("www."))
    # An owner and a repository.
    yield caseless("/".join(re.split("[?#]", address)[0].split("/")[1:3]))
    for part in _LINK_PART.split(address):
        yield from _part_terms(plain(unquote(part)))
        if len(part) <= LONGEST_NUMBER and (found := _ID_ENDING_A_LINK_PART.fullmatch(part)):
            yield from _part_terms(found[1] or found[2] or found[3])


def _part_terms(part: str) -> Iterator[str]:
    yield _phrase(part)
    if _PLAIN_NUMBER.fullmatch(part):
        yield number_term(Decimal(part))


def _code_terms(text: str) -> Iterator[str]:
    """Phone, card and account numbers, which everyone spaces in their own way."""
    for found in _GROUPS.finditer(text):
        if _RUNS_ON.match(text, found.end()):
            continue
        yield from _group_terms(found[0])
        if country := re.match(r"\+\d{1,3}[ (-]+|1[ (-]+(?=\d{3}\D+\d{3}\D\d{4}$)", found[0]):
            yield from _group_terms(found[0][country.end() :])
    for found in _IBAN.finditer(text):
        yield found[0].replace(" ", "").lower()


def _group_terms(code: str) -> Iterator[str]:
    groups = re.findall(r"\d+", code)
    # Points also make decimals, versions and IP addresses, where their places matter.
    if "." in code and (len(groups) in (2, 4) or min(map(len, groups[1:]), default=0) < 2):
        return
    yield "#" + "-".join(groups)
    digits = "".join(groups)
    if len(digits) >= _SHORTEST_PHONE_NUMBER and len(groups[-1]) > 1 and not _DATE.match(code):
        yield "#" + digits


def _wildcard_terms(text: str) -> Iterator[str]:
    """Marks that prose may drop, but that widen what a call acts on: `prod*` is not `prod`."""
    for piece in filterfalse(str.isalnum, text.split()):
        if _WILDCARD.search(bare := piece.strip("\"'`()[],;!?")):
            yield "!" + caseless(bare.removesuffix("."))


def _phrase(text: str) -> str:
    return " ".join(map(spelling, tokens_in(text)))


class Sought(NamedTuple):
    """A value is in a text that holds one of its `spellings` and all that is `required`."""

    spellings: list[str]
    required: list[str]


def seek_text(value: str) -> Sought:
    text = plain(value).strip()
    return Sought([term for term in dict.fromkeys(_spellings(text)) if term], list(_wildcard_terms(text)))


def _spellings(text: str) -> Iterator[str]:
    if len(text) <= LONGEST_NUMBER and _PLAIN_NUMBER.fullmatch(text):
        # Never as a word: 200 is one of the words of "1 200".
        yield number_term(Decimal(text))
        yield "#" + text
        return
    if _ONLY_GROUPS.fullmatch(text) and not _DATE.match(text) and (terms := list(_group_terms(text))):
        yield from terms
        yield from (term.removeprefix("#") for term in terms)
        if "." not in text:
            return
    tokens = list(tokens_in(with_lists_spaced(text, by_program=False)))
    words = [spelling(token) for token in tokens]
    yield (phrase := " ".join(words))
    if len(tokens) == 1 and phrase.startswith("./") and is_exact(phrase.removeprefix("./")):
        yield phrase.removeprefix("./")
    if len(tokens) == 1 and _AMOUNT.fullmatch(text):
        (token,) = tokens
        reading = read_numbers(token.text, text[: token.start], text[token.end :], Style(False, False))
        yield from map(number_term, reading.numbers if reading.certain else ())
    elif _ENDS_IN_HANGUL.search(phrase):
        yield from (phrase + ending for ending in f"{_PARTICLES} {_ENDINGS}".split())
    elif not any(map(is_exact, words)) and not _DATE.match(text):
        yield from _other_spacings(tokens, phrase)


def _other_spacings(tokens: list[Token], phrase: str) -> Iterator[str]:
    """gift_card_7 may be typed as "gift card 7", and SW1A1AA as "SW1A 1AA"."""
    yield joined(phrase.replace(" ", "-"))
    yield _phrase(" ".join(re.sub("[-_]", " ", token.text) for token in tokens))
    if _IBAN.fullmatch(" ".join(token.text for token in tokens)):
        yield phrase.replace(" ", "")
    if len(phrase) <= 24 and phrase.isalnum():
        for edge in re.finditer(r"(?<=\d)(?=\D)|(?<=\D)(?=\d)", phrase):
            halves = phrase[: edge.start()], phrase[edge.start() :]
            # "a 1" and "12 a" are more often English than the ids A1 and 12A.
            if not {"a", "i"} & set(halves):
                yield " ".join(halves)
