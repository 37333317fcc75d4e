import subprocess
import sys


def test_validate_imports_nothing_that_reads_or_judges_a_conversation():
    program = "import sys; from jevact_dsl.cli.main import main; main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", program, "validate", "airline"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "jevact_dsl.language.typecheck.checker" in imported
    assert not imported & {"jevact_dsl.conversation.reader", "jevact_dsl.gate", "jevact_dsl.judge", "difflib"}
