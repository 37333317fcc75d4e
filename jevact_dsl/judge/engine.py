"""What a package registers under the `jevact.engines` entry points."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from inspect import Parameter, signature

from jevact_dsl.judge.protocol import Judge, Thresholds
from jevact_dsl.judge.state import Scope


@dataclass(frozen=True, slots=True)
class Engine:
    """A kind of judge, and how to load one. Importing it must be cheap: `load` imports the heavy libraries."""

    summary: str
    load: Callable[..., Judge]
    """Called with the text after the colon, if `target` is set, and with a profile's own settings as keywords.
    Its signature is the list of settings, and its annotations are checked. A `Path` is relative to the profile."""
    target: str | None = None
    """What follows the colon, such as `URL`; None for an engine that takes nothing there.
    In a profile, a `FILE`, a `DIR`, a `PATH` and a `PATH_OR_REPO` that exists are relative to the profile."""
    needs: tuple[str, ...] = ()
    """The modules that must be installed."""
    extra: str | None = None
    """The extra of jevact that installs them."""
    scopes: frozenset[Scope] | None = None
    thresholds: Thresholds | None = None
    """With both of these, `jevact check` calls `load` only when it has a question. They must be those of every judge
    that `load` returns, and its `name`, `context_tokens`, `one_request` and `reviewer` must be the defaults. Any
    other caller gets the judge loaded and warmed at once."""

    @property
    def missing(self) -> list[str]:
        return missing_modules(self.needs)

    @property
    def settings(self) -> list[Parameter]:
        parameters = list(signature(self.load, eval_str=True).parameters.values())[1 if self.target else 0 :]
        return [one for one in parameters if one.kind in (one.KEYWORD_ONLY, one.POSITIONAL_OR_KEYWORD)]


def missing_modules(modules: Iterable[str]) -> list[str]:
    # Looking for `a.b` imports `a`, and raises if there is none.
    return [module for module in modules if not (find_spec(module.partition(".")[0]) and find_spec(module))]


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the jevact checkout)'
