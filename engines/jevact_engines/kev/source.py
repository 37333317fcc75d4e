"""A model's files, in a folder or on the Hugging Face Hub. Large files are fetched only once they are known to fit."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from jevact_dsl.judge import EngineError, JevactError
from jevact_engines.kev.capacity import require_disk

_REPO = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:@([\w.-]+))?")


@dataclass(frozen=True)
class Source:
    """Where a model's files are: a folder, or a repository on the Hub."""

    name: str
    folder: Path
    repo: str | None = None
    """Set when `folder` is a snapshot in the Hub's cache. Such a folder is named after its commit."""

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def file(self, file: str) -> Path:
        if not self.has(file):
            raise EngineError(f"{self.name} has no {file}")
        return self.folder / file

    def size(self, files: Sequence[str]) -> int:
        """Of those that exist, here or on the Hub."""
        return sum((self.folder / file).stat().st_size for file in files if self.has(file)) + self._to_fetch(files)

    def fetch(self, files: Sequence[str]) -> list[Path]:
        if self.repo and (needed := self._to_fetch(files)):
            from huggingface_hub import snapshot_download

            require_disk(self.name, needed, self.folder, "HF_HOME moves the downloads.")
            with explained(f"cannot download {self.name}"):
                snapshot_download(self.repo, revision=self.folder.name, allow_patterns=list(files))
        return [self.file(file) for file in files]

    def _to_fetch(self, files: Sequence[str]) -> int:
        absent = [file for file in files if not self.has(file)]
        if not (self.repo and absent):
            return 0
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        with explained(f"cannot download {self.name}"), disable_progress_bars():
            listed = snapshot_download(self.repo, revision=self.folder.name, allow_patterns=absent, dry_run=True)
        return sum(file.file_size or 0 for file in listed)


def locate(name: str, small_files: Sequence[str], *, beside: Path = Path(), revision: str | None = None) -> Source:
    """A folder, or `owner/name[@revision]` with those of `small_files` that it has already fetched."""
    folder = beside / Path(name).expanduser()
    if folder.is_dir():
        return Source(name, folder)
    match = _REPO.fullmatch(name)
    if not match or folder.exists():
        raise EngineError(f"{name} is neither a folder nor a Hub repository (owner/name or owner/name@revision)")
    from huggingface_hub import snapshot_download

    with explained(f"{name} is not a folder, and the Hugging Face Hub did not give it"):
        snapshot = snapshot_download(match[1], revision=match[2] or revision, allow_patterns=list(small_files))
    return Source(name, Path(snapshot), match[1])


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """The libraries that fetch and parse model files have no error type in common, and one raises `Exception`."""
    try:
        yield
    except JevactError:
        raise
    except ValidationError as error:
        reasons = (": ".join([*map(str, detail["loc"]), detail["msg"]]) for detail in error.errors())
        raise EngineError(f"{failure}: {'; '.join(reasons)}") from error
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise EngineError(f"{failure}: {reason}") from error
