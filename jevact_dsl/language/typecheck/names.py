"""The names that a policy declares: which are allowed, and which clash."""

from dataclasses import dataclass, field

from jevact_dsl.language.functions import RESERVED
from jevact_dsl.language.history import HISTORY_FUNCTIONS
from jevact_dsl.language.syntax.diagnostics import Code
from jevact_dsl.language.syntax.parser import KEYWORDS
from jevact_dsl.language.syntax.yaml_document import KeyPath
from jevact_dsl.language.typecheck.session import Session

BUILT_IN_NAMES = {
    **dict.fromkeys([*RESERVED, *HISTORY_FUNCTIONS], "a built-in function"),
    **dict.fromkeys(KEYWORDS, "a word of the language"),
    **dict.fromkeys(("args", "now", "context"), "an input of every check"),
}


@dataclass
class DeclaredNames:
    """The names that are taken so far. Claiming one twice is reported as a clash."""

    session: Session
    taken: dict[str, str] = field(default_factory=lambda: dict(BUILT_IN_NAMES))

    def copy(self) -> "DeclaredNames":
        return DeclaredNames(self.session, dict(self.taken))

    def claim(self, name: str, kind: str, path: KeyPath) -> bool:
        if not name.isidentifier():
            message, help = f"`{name}` cannot be used in an expression", "use letters, digits and _ only"
            self.session.complain(Code.INVALID_VALUE, path, message, help)
        elif name in self.taken:
            self.session.complain(
                Code.NAME_CLASH, path, f"`{name}` is already {self.taken[name]}", f"rename this {kind}"
            )
        else:
            self.taken[name] = f"a {kind}"
            return True
        self.session.excused.add(name)
        return False
