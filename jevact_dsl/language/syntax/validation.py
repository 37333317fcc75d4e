"""Validates a YAML document with a pydantic model, and turns pydantic's errors into diagnostics."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from jevact_dsl import limits
from jevact_dsl.files import read_text
from jevact_dsl.language.syntax.diagnostics import USE_A_BLOCK, Code, DiagnosticReport, PolicyError, nearest, suggest
from jevact_dsl.language.syntax.source import SourceFile
from jevact_dsl.language.syntax.yaml_document import Document, KeyPath, parse_yaml

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_Model = TypeVar("_Model", bound=BaseModel)
_ROUNDS = 8


class Section(BaseModel):
    """The base of every model that is read from YAML."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    misplaced: ClassVar[dict[str, str]] = {}
    """Help for keys that belong in another section."""


def load_yaml(path: str | Path, model: type[_Model]) -> tuple[_Model, Document]:
    """A YAML file as a model, and its places. Any mistake raises `PolicyError`."""
    report = DiagnosticReport()
    document = parse_yaml(SourceFile(str(path), read_text(path, limits.YAML_BYTES)), report)
    loaded, _ = salvage(document, model, report)
    report.raise_errors()
    return loaded, document


def salvage(document: Document, model: type[_Model], report: DiagnosticReport) -> tuple[_Model, set[KeyPath]]:
    """The model, less the entries at fault, and their paths. Leaving them out lets later stages report in this run."""
    if document.data is None:
        document.data = {}
    removed: set[KeyPath] = set()
    for attempt in range(_ROUNDS):
        try:
            return model.model_validate(document.data), removed
        except ValidationError as invalid:
            errors = [(_path_in(document.data, error["loc"]), error) for error in invalid.errors()]
        meant = {
            (*path[:-1], nearest(str(path[-1]), _keys_at(model, error["loc"][:-1])))
            for path, error in errors
            if error["type"] == "extra_forbidden"
        }
        for path, error in errors:
            is_misspelt_elsewhere = error["type"] == "missing" and (*path, error["loc"][-1]) in meant
            if attempt == 0 and not is_misspelt_elsewhere:
                _report(document, model, path, error, report)
        if any(not path for path, _ in errors):
            break
        for path in sorted({path for path, _ in errors}, key=_deepest_and_last_first):
            removed.add(path)
            _remove(document.data, path)
    raise PolicyError(report.diagnostics)


def _deepest_and_last_first(path: KeyPath) -> tuple[int, int]:
    return -len(path), -path[-1] if isinstance(path[-1], int) else 0


def _path_in(data: Any, location: KeyPath) -> KeyPath:
    """The part of a pydantic location that the data has: the rest names short forms and missing keys."""
    path: list[str | int] = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (
            isinstance(data, list) and isinstance(step, int) and step < len(data)
        ):
            path.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(path)


def _remove(data: Any, path: KeyPath) -> None:
    for step in path[:-1]:
        data = data[step]
    del data[path[-1]]


def _report(
    document: Document, model: type[BaseModel], path: KeyPath, error: "ErrorDetails", report: DiagnosticReport
) -> None:
    name = next((step for step in reversed(error["loc"]) if isinstance(step, str)), "the file")
    given, context = error["input"], error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        misplaced = getattr(_model_at(model, error["loc"][:-1]), "misplaced", {})
        help = misplaced.get(name) or suggest(name, _keys_at(model, error["loc"][:-1]))
        report.add(Code.UNKNOWN_KEY, document.key(*path).span, f"unknown key `{name}`", help)
    elif error["type"] == "missing":
        report.add(Code.MISSING_KEY, document.key(*path).span, f"`{name}` is missing", f"add `{name}:`", about=name)
    elif error["type"] == "value_error":
        message, _, help = str(context["error"]).partition("; ")
        place = document.key(*path) if isinstance(given, dict) else document.value(*path)
        report.add(Code.INVALID_VALUE, place.span, message, help or "change it")
    else:
        message = error["msg"].replace("Input", f"`{name}`" if error["loc"] else name).partition(" or instance of")[0]
        message = message.replace("a valid dictionary", "a mapping of keys to values").replace("valid string", "text")
        if error["type"] == "literal_error":
            choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            help = suggest(str(given), choices)
        elif error["type"] == "string_type" and given is not None:
            help = "write text, or remove the key" if isinstance(given, bool) else USE_A_BLOCK
        elif error["type"] == "model_type" and given is not None:
            help = f"give it keys: {', '.join(_keys_at(model, error['loc']))}"
        elif error["type"] == "dict_type" and isinstance(given, list):
            help = "write each entry as `name: ...`, without a dash or brackets"
        else:
            help = "give it a value" if given is None else "change the value"
        place = document.key(*path) if given is None else document.value(*path)
        report.add(Code.INVALID_VALUE, place.span, message.replace("a text", "text"), help)


def _keys_at(model: type[BaseModel], location: KeyPath) -> list[str]:
    found = _model_at(model, location)
    return list(_fields(found)) if found else []


def _model_at(model: type[BaseModel], location: KeyPath) -> type[BaseModel] | None:
    annotation: Any = model
    for step in location:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            annotation = _fields(annotation).get(str(step))
        else:
            annotation = next(iter(get_args(annotation)[-1:]), None)
        annotation = next(_without_wrappers(annotation), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def _fields(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _without_wrappers(annotation: Any) -> Iterator[Any]:
    """The models, lists and dicts inside unions and `Annotated`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    elif hasattr(annotation, "__metadata__") or getattr(annotation, "__origin__", None) not in (dict, list):
        for argument in get_args(annotation):
            yield from _without_wrappers(argument)
    else:
        yield annotation
