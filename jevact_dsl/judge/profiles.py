"""`jevact.yaml`: named engines with their settings, and which one is the default."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, create_model

from jevact_dsl.errors import EngineError
from jevact_dsl.files import user_path
from jevact_dsl.judge.engine import Engine
from jevact_dsl.judge.wrappers import DEFAULT_TIMEOUT
from jevact_dsl.language import (
    VERSION,
    Code,
    DiagnosticReport,
    Document,
    KeyPath,
    Mistake,
    PolicyError,
    Section,
    check_version,
    load_yaml,
    salvage,
)

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | int | float) else value)


class Price(Section):
    """What a judge costs: for a million tokens, and for each answer."""

    input: _Amount = 0
    cached_input: _Amount | None = None
    question: _Amount = 0


class Profile(Section):
    """What every engine takes. Any other key is a setting of the engine, checked once the profile is chosen."""

    model_config = ConfigDict(extra="allow")

    engine: str
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    price: Annotated[Price, _short_for("input")] | None = None
    tuning: str | None = None
    reviewer: str | None = None


class _File(Section):
    version: Annotated[int, BeforeValidator(check_version)] = VERSION
    default: str | None = None
    engines: dict[str, Annotated[Profile, _short_for("engine")]] | None = None


@dataclass(frozen=True)
class Profiles:
    """The content of one `jevact.yaml`."""

    default: str | None
    by_name: dict[str, Profile]
    document: Document

    @classmethod
    def read(cls, path: Path) -> Self:
        content, document = load_yaml(path, _File)
        return cls(content.default, content.engines or {}, document)

    def beside(self, path: str | Path) -> Path:
        return Path(self.document.file.path).parent / user_path(path)

    def settings(self, name: str, engine: Engine) -> dict[str, Any]:
        """A profile's keywords for `engine.load`, checked against its signature."""
        fields: dict[str, Any] = {
            setting.name: (
                Any if setting.annotation is setting.empty else setting.annotation,
                ... if setting.default is setting.empty else setting.default,
            )
            for setting in engine.settings
        }
        if "api_key" in (self.by_name[name].model_extra or {}).keys() - fields.keys():
            # A diagnostic would quote the line.
            raise EngineError(f"the profile {name} holds an `api_key`; name the key's variable with `api_key_env`")
        model = create_model("Settings", __base__=Profile, __cls_kwargs__={"extra": "forbid"}, **fields)
        report = DiagnosticReport()
        checked, _ = salvage(self._part(name), model, report)
        report.raise_errors()
        given = {key: getattr(checked, key) for key in checked.model_fields_set & fields.keys()}
        return {key: self.beside(value) if isinstance(value, Path) else value for key, value in given.items()}

    def error(self, mistake: Mistake, *path: str) -> PolicyError:
        report = DiagnosticReport()
        report.add(Code.INVALID_VALUE, self.document.value(*path).span, mistake.message, mistake.help)
        return PolicyError(report.diagnostics)

    def _part(self, name: str) -> Document:
        def under(places: dict[KeyPath, Any]) -> dict[KeyPath, Any]:
            return {path[2:]: place for path, place in places.items() if path[:2] == ("engines", name)}

        profile, whole = self.by_name[name], self.document
        data = {"engine": profile.engine, **(profile.model_extra or {})}
        return Document(whole.file, data, under(whole.values), under(whole.keys))
