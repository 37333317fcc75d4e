"""Whether a path lies in a folder, told from the two texts alone.

The gate does not know which system a tool runs on, or what the tool does to a path before it opens it. So the question
is put to each plausible reading of the two texts, and has an answer only if they all agree.
"""

import posixpath
import re
import string
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.runtime.display import as_literal
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import Cause, Unknown
from jevact_dsl.language.typecheck.types import BOOL

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_DRIVE = re.compile(r"[A-Za-z]:/")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(//[^/]*)?")
# A network share, a home folder, or a variable that a shell would expand.
_OTHER_ROOT = re.compile(r"//[^/]+(/[^/]+)?|[~$%][^/]*")
# Windows has further names for a folder: `PROGRA~1`, and `folder::$INDEX_ALLOCATION`.
_WINDOWS_ALIAS = re.compile(r"~\d|:")
_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class _Place(NamedTuple):
    """A path with `.` and `..` resolved."""

    root: str
    """`/`, a drive, a URL's origin and so on. It is empty for a relative path."""
    climbs: int
    """How far it goes above a root that is not known to be the top."""
    segments: list[str]


def _place_of(path: str) -> _Place | None:
    if not path or _CONTROL.search(path):
        return None
    if found := _DRIVE.match(path) or re.match(r"/(?!/[^/])", path):
        resolved = posixpath.normpath("/" + path[found.end() :].lstrip("/"))
        return _Place(found[0], 0, list(filter(None, resolved.split("/"))))
    if found := _URL.match(path):
        segments = path[found.end() :].removeprefix("/").removesuffix("/").split("/")
        # A web server resolves these, but to an object store they are part of the name.
        if not found[1] or {".", ".."}.intersection(segments) or "" in segments[:-1]:
            return None
        return _Place(found[0], 0, list(filter(None, segments)))
    root = found[0] if (found := _OTHER_ROOT.match(path)) else ""
    segments = posixpath.normpath("./" + path[len(root) :]).split("/")
    return _Place(root, segments.count(".."), [segment for segment in segments if segment not in (".", "..")])


def _is_inside(path: str, folder: str) -> bool | None:
    """The answer for one reading, or None if it depends on more than the texts."""
    inner, outer = _place_of(path), _place_of(folder)
    if inner is None or outer is None:
        return None
    if inner.root != outer.root:
        return False if _DRIVE.match(inner.root) and _DRIVE.match(outer.root) else None
    if inner.climbs != outer.climbs:
        # `../a/x` is in `.` if the working folder is called `a`.
        return True if inner.climbs < outer.climbs and not outer.segments else None
    if inner.segments[: len(outer.segments)] == outer.segments:
        return True
    may_be_an_alias = _DRIVE.match(inner.root) and _WINDOWS_ALIAS.search("/".join(inner.segments))
    return None if may_be_an_alias else False


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/")


def _trimmed(path: str) -> str:
    """Tools strip spaces, and Windows drops the spaces and dots at the end of a name."""
    segments = [segment.strip() for segment in path.split("/")]
    return "/".join(segment if segment in (".", "..") else segment.rstrip(". ") for segment in segments)


def _without_query(path: str) -> str:
    return re.split(r"[?#]", path, maxsplit=1)[0] if _URL.match(path) and not _DRIVE.match(path) else path


_RESPELLINGS: list[Callable[[str], str]] = [
    _without_query,
    unquote,
    unquote,
    partial(unicodedata.normalize, "NFKC"),
    _with_slashes,
    _trimmed,
    str.casefold,
]


def _answers(frame: Frame, path: str, folder: str) -> set[bool | None]:
    frame.spend(len(path + folder) >> 3)
    if unquote(decoded := unquote(unquote(path))) != decoded:
        return {None}
    if "\\" in folder or _DRIVE.match(folder):
        path, folder = _with_slashes(path), _with_slashes(folder)
    if _DRIVE.match(folder):
        path, folder = path.translate(_LOWER_ASCII), folder.translate(_LOWER_ASCII)
    readings = {(path, folder)}
    for respell in _RESPELLINGS:
        frame.spend(sum(len(inner) + len(outer) for inner, outer in readings) >> 3)
        readings |= {(respell(inner), respell(outer)) for inner, outer in readings}
    return {_is_inside(*reading) for reading in readings}


def _within(frame: Frame, path: str, folder: str) -> bool | Unknown:
    answers = _answers(frame, path, folder)
    if answers in ({True}, {False}):
        return True in answers
    inner, outer = (as_literal(text, frame.situation.zone) for text in (path, folder))
    # The agent writes the path. With a milder cause, it could use the doubt to get past `not surely(within(...))`.
    return Unknown(f"it is not clear whether {inner} is in {outer}; give a plain, full path", cause=Cause.UNREADABLE)


UNRESERVED = [
    Function(
        "within",
        "within(path, folder)",
        "whether the path is the folder or lies in it, once `.` and `..` are resolved",
        [Overload("str str", BOOL, _within)],
    )
]
