"""From an engine's name, or a profile's, to a judge."""

import os
from collections.abc import Iterable
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevact_dsl.errors import EngineError, JevactError
from jevact_dsl.files import user_path
from jevact_dsl.judge.engine import Engine, install_command
from jevact_dsl.judge.protocol import Judge
from jevact_dsl.judge.wrappers import DEFAULT_TIMEOUT, Deferred, Priced, with_timeout
from jevact_dsl.language import Code, Mistake, suggest

if TYPE_CHECKING:
    from jevact_dsl.judge.profiles import Profiles

_GROUP = "jevact.engines"
_PROFILES_FILE = "jevact.yaml"


def installed_engines() -> dict[str, Engine | EngineError]:
    """Every registered engine or, for one whose package cannot be imported, the reason."""
    engines: dict[str, Engine | EngineError] = {}
    for point in entry_points(group=_GROUP):
        try:
            engines[point.name] = _import(point)
        except EngineError as error:
            engines[point.name] = error
    return engines


def configured_engine() -> str | None:
    """The engine or profile that JEVACT_ENGINE names, or else the `default` of jevact.yaml."""
    return _from_environment() or ((profiles := _read_profiles()) and profiles.default) or None


def load_judge(name: str | None = None, *, default: str | None = None, defer: bool = False) -> Judge:
    """The judge of an engine or a profile: `name`, else `configured_engine()`, else `default`.

    With `defer`, an engine that allows it is loaded at the first question, which may then raise `DeferredLoadError`.
    """
    profiles = _read_profiles()
    name = name or _from_environment()
    chosen = name or (profiles and profiles.default) or default
    if not chosen:
        raise EngineError(
            f"no engine is chosen: name one (--engine, or engine= in Python), set JEVACT_ENGINE, or give a `default` "
            f"in {_PROFILES_FILE}. `jevact engines` lists them; `none` runs the code rules alone"
        )
    if profiles and chosen in profiles.by_name:
        return _load_profile(profiles, chosen, defer)
    try:
        engine, target = _find(chosen, profiles.by_name if profiles else ())
    except Mistake as mistake:
        if profiles and profiles.default and not name:
            raise profiles.error(mistake, "default") from None
        raise EngineError(f"{mistake.message}; {mistake.help}") from None
    if required := [setting.name for setting in engine.settings if setting.default is setting.empty]:
        raise EngineError(f"{chosen} needs a profile in {_PROFILES_FILE} that sets {', '.join(required)}")
    return _judge_of(chosen, engine, target, {}, DEFAULT_TIMEOUT, defer)


def _from_environment() -> str:
    return os.environ.get("JEVACT_ENGINE", "").strip()


def _read_profiles() -> "Profiles | None":
    """Folders above the current one are not searched: a file there could send conversations to any server."""
    named = os.environ.get("JEVACT_CONFIG")
    if not named and not Path(_PROFILES_FILE).exists():
        return None
    from jevact_dsl.judge.profiles import Profiles

    return Profiles.read(user_path(named or _PROFILES_FILE))


def _load_profile(profiles: "Profiles", name: str, defer: bool) -> Judge:
    profile = profiles.by_name[name]
    try:
        engine, target = _find(profile.engine)
    except Mistake as mistake:
        raise profiles.error(mistake, "engines", name, "engine") from None
    settings = profiles.settings(name, engine)
    is_a_local_checkpoint = engine.target == "PATH_OR_REPO" and profiles.beside(target).exists()
    if engine.target in ("FILE", "DIR", "PATH") or is_a_local_checkpoint:
        target = str(profiles.beside(target))
    judge = _judge_of(profile.engine, engine, target, settings, profile.timeout, defer)
    if profile.tuning:
        judge.tuning_file = profiles.beside(profile.tuning).absolute()
    judge.reviewer = profile.reviewer
    return Priced(judge, **profile.price.model_dump()) if profile.price else judge


def _find(written: str, profiles: Iterable[str] = ()) -> tuple[Engine, str]:
    """The engine, and what follows the colon."""
    name, _, target = (part.strip() for part in written.partition(":"))
    points = entry_points(group=_GROUP)
    if name not in points.names:
        help = suggest(name, [*points.names, *profiles], "`jevact engines` describes them")
        raise Mistake(Code.INVALID_VALUE, f"there is no engine `{name}`", help)
    engine = _import(points[name])
    if engine.target and not target:
        raise Mistake(Code.INVALID_VALUE, f"`{name}` needs more after a colon", f"write {name}:{engine.target}")
    if target and not engine.target:
        raise Mistake(Code.INVALID_VALUE, f"`{name}` takes nothing after a colon", "put its settings in a profile")
    return engine, target


def _import(point: EntryPoint) -> Engine:
    try:
        engine = point.load()
        if not isinstance(engine, Engine):
            raise TypeError("it is not an Engine")
        # Annotations written as text may name what was never imported.
        _ = engine.settings
    except Exception as error:
        raise EngineError(f"the engine {point.name} cannot be imported from {point.value}: {error}") from error
    return engine


def _judge_of(
    written: str, engine: Engine, target: str, settings: dict[str, Any], timeout: float, defer: bool
) -> Judge:
    start = partial(_start, written, engine, target, settings, timeout)
    if not (engine.scopes and engine.thresholds):
        return start()
    if defer:
        return Deferred(written, engine.scopes, engine.thresholds, start)
    # This caller will ask many questions, and would sooner wait now than at one of them.
    judge = start()
    judge.warm()
    return judge


def _start(written: str, engine: Engine, target: str, settings: dict[str, Any], timeout: float) -> Judge:
    name = written.partition(":")[0].strip()
    if missing := engine.missing:
        remedy = f": {install_command(engine.extra)}" if engine.extra else ""
        raise EngineError(f"the engine {name} needs {', '.join(missing)}{remedy}")
    try:
        judge = engine.load(target, **settings) if target else engine.load(**settings)
    except JevactError:
        raise
    except Exception as error:
        raise EngineError(f"the engine {name} did not load: {type(error).__name__}: {error}") from error
    # Recordings and tunings hold the name, so it must not depend on where the profile lies. A stand-in keeps its own.
    if judge.name in (Judge.name, f"{name}:{target}"):
        judge.name = written
    return with_timeout(judge, timeout)
