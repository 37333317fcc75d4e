"""The errors that jevact raises on purpose, each with the exit code that the command gives it."""


class JevactError(Exception):
    """Something that the user can act on. The message says what."""

    exit_code = 2


class InputError(JevactError, ValueError):
    """A file, conversation or setting that cannot be used."""


class OutputError(JevactError, OSError):
    """A file that cannot be written."""


class EngineError(JevactError):
    """An engine that cannot be set up as asked: unknown, not installed, misconfigured or too large."""


class JudgeError(JevactError):
    """A judge or another model failed, timed out or gave an unusable reply."""

    exit_code = 3


class StoreError(JevactError):
    """A store that cannot be used: down, locked, damaged, read-only, or from a newer release."""
