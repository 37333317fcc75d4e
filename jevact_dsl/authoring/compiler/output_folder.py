"""Writes a compile's files, and refuses to overwrite what a person has changed."""

from collections.abc import Collection, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.files import StagedFiles, read_bytes

_STATE = ".jevact-compile"


class _Manifest(BaseModel):
    version: Literal[1]
    digests: dict[str, str]


class OutputFolder:
    """The folder of a compiled policy. It keeps a hash of each file that it wrote, to tell edits from its own work."""

    def __init__(self, path: Path, *, force: bool) -> None:
        self.path, self._force = path, force
        self.cache = path / _STATE / "answers"
        self._manifest = path / _STATE / "written.json"

    def protect(self, files: Mapping[str, str | None]) -> None:
        """Refuses if writing these files would lose anything. None stands for content that is not known yet."""
        written = self._written()
        edited = [
            name
            for name, text in files.items()
            if self._digest_on_disk(name) not in (None, written.get(name), text and _digest(text.encode()))
        ]
        if edited and not self._force:
            raise InputError(
                f"{self.path} holds work that no compile wrote, in {', '.join(edited)}; "
                "choose another folder with -o, or overwrite it with --force"
            )

    def write(self, files: Mapping[str, str], inputs: Collection[Path]) -> None:
        """Writes all of the files, or none."""
        self.protect(files)
        written = self._written()
        self._manifest.parent.mkdir(parents=True, exist_ok=True)
        with StagedFiles() as staged:
            for name, text in files.items():
                path = self.path / name
                if self._digest_on_disk(name) != _digest(text.encode()):
                    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
                        raise InputError(f"{path} is an input of this compile; choose another folder with -o")
                    staged.write(path, text)
                    written[name] = _digest(text.encode())
            staged.write(self._manifest, _Manifest(version=1, digests=written).model_dump_json(indent=2))

    def remove_stale_tests(self, kept: Collection[str]) -> None:
        """Removes those that an earlier compile wrote and this one did not, unless they have been edited since."""
        written = self._written()
        for path in self.path.glob("*_test.yaml"):
            if path.name in written.keys() - kept and self._digest_on_disk(path.name) == written[path.name]:
                path.unlink()

    def _written(self) -> dict[str, str]:
        try:
            return _Manifest.model_validate_json(self._manifest.read_bytes()).digests
        except (FileNotFoundError, ValidationError):
            return {}

    def _digest_on_disk(self, name: str) -> str | None:
        path = self.path / name
        return _digest(read_bytes(path, limits.JSON_BYTES)) if path.exists() else None


def _digest(content: bytes) -> str:
    """Line ends and byte-order marks, which git and editors change unasked, are no edit."""
    return sha256(content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()
