"""One spelling for characters that mean the same, and the classes of characters that words are made of."""

import re
import unicodedata

# Thai, Lao, Burmese, Khmer, hiragana and Han put no spaces between words, so each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u309f\u3400-\u9fff\U00020000-\U0003ffff"
_UNSPACED_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b4-\u17d3"
HANGUL = "\uac00-\ud7a3"
_KATAKANA = "\u30a0-\u30ff"
_HEBREW_AND_ARABIC = "\u0590-\u06ff"

# These classes hold for text that has been through `plain`, where whatever else is not ASCII belongs to a word.
# `\w` would not do: it leaves out combining marks, which are the vowels of Indian scripts.
LETTER = rf"[^\x00-@\[-`{{-\x7f€{_UNSPACED}{HANGUL}{_KATAKANA}{_HEBREW_AND_ARABIC}]"
ALPHANUMERIC = rf"(?:[0-9]|{LETTER})"
SCRIPT_WORD = rf"[{HANGUL}]+|[{_KATAKANA}]+|[{_HEBREW_AND_ARABIC}]+|[{_UNSPACED}][{_UNSPACED_MARKS}]*"
"""A word of a script that is written right up against numbers and Latin words."""

_PUNCTUATION = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u2018\u2019\u02bc\u066c", "'"),
    # The currencies of countries where a point groups thousands. Any other becomes "$".
    **dict.fromkeys("€₺₫", "€"),
    "\u066b": ".",
    "\u2044": "/",
    "\u200b": " ",
}
_TYPESET_NUMBER = re.compile(r"(?<!\d)\d{1,3}(?:[\u00a0\u2009\u202f]\d{3}){1,9}(?![\u00a0\u2009\u202f]?\d)")
_RAISED_OR_FRACTION = re.compile(r"(?<=\d)(?=[²³¹¼-¾⁰-⁹⅐-⅟])")
_CHINESE_COMMA = re.compile("(?<![\uff10-\uff19])\uff0c")


def plain(text: str) -> str:
    """The text with ASCII digits and punctuation, and without invisible characters. Its case is kept."""
    if text.isascii():
        return text
    # NFKC would lose what these three say: that digits are one number, or that they are not.
    text = _TYPESET_NUMBER.sub(lambda number: "'".join(number[0].split()), text)
    text = _RAISED_OR_FRACTION.sub("_", text)
    text = _CHINESE_COMMA.sub(", ", text)
    text = unicodedata.normalize("NFKC", text)
    return text.translate({ord(each): _plain_character(each) for each in set(text) if not each.isascii()})


def _plain_character(character: str) -> str:
    category = unicodedata.category(character)
    if character in _PUNCTUATION:
        return _PUNCTUATION[character]
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category == "Sc":
        return "$"
    if category == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    if category[0] in "LMN":
        return character
    return " " if category == "Zs" else ";"


def caseless(word: str) -> str:
    """Turkish has a dotted and a dotless i in each case, and a capital I may stand for either."""
    if word.isascii():
        return word.lower()
    word = word.casefold().replace("i\u0307", "i")
    # In an address the dotless letter makes another domain.
    return word if "." in word else word.replace("\u0131", "i")
