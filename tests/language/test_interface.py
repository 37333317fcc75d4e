"""The names that the language offers to other packages."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from jevact_dsl import language


def test_the_names_that_type_checkers_see_are_those_that_can_be_imported():
    tree = ast.parse(Path(language.__file__).read_text())
    homes = {
        alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jevact_dsl.")
        for alias in node.names
    }
    assert sorted(homes) == sorted(language.__all__)
    for name, module in homes.items():
        assert getattr(language, name) is getattr(import_module(module), name)


def test_a_diagnostic_can_be_imported_without_the_type_checker():
    program = "from jevact_dsl.language import PolicyError; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "jevact_dsl.language.syntax.diagnostics" in loaded
    assert "jevact_dsl.language.typecheck" not in loaded
