"""Names of models on the Hugging Face hub, and their files. Nothing here is run or unpickled."""

import contextlib
import dataclasses
import re
import shutil
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from touchstone.cases.case import HUB
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files

_NAME = re.compile(
    r"(?P<repository>[\w.-]+(/[\w.-]+)?)(@(?P<revision>refs/(pr|convert)/[\w.-]+|[^/]+))?(/(?P<file>.*))?"
)


@dataclasses.dataclass(frozen=True)
class Name:
    """`hf://ORG/NAME[@REVISION][/FILE]`. Its methods raise InputError."""

    text: str
    repository: str
    revision: str | None
    file: str

    @classmethod
    def parse(cls, text: str) -> "Name":
        if not (parts := _NAME.fullmatch(text.removeprefix(HUB))):
            raise InputError(f"{text}: write it as {HUB}ORG/NAME[@REVISION][/FILE]")
        if parts["file"] and not parts["file"].lower().endswith(".onnx"):
            raise InputError(f"{text}: name an .onnx file, or the repository alone")
        revision = parts["revision"] and urllib.parse.unquote(parts["revision"])
        return cls(text, parts["repository"], revision, parts["file"] or "")

    def onnx_file(self, folder: Path) -> Path:
        """Copies it, with its external data, since engines refuse the cache's links."""
        home = PurePosixPath(self.file).parent
        model = self._placed(self.file, folder / PurePosixPath(self.file).name)
        for location in model_files.external_locations(model):
            self._placed(str(home / _inside(location, self.text)), folder / location)
        return model

    def download(self, file: str) -> Path:
        import huggingface_hub

        with self._explained(file):
            inside = _inside(file, self.text)
            return Path(
                huggingface_hub.hf_hub_download(self.repository, inside, revision=self.revision)
            )

    def download_if_there(self, file: str) -> Path | None:
        """With no network, only what is in the cache is there."""
        try:
            return self.download(file)
        except InputError:
            return None

    def _placed(self, file: str, place: Path) -> Path:
        cached = self.download(file).resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cached, place)
        return place

    @contextlib.contextmanager
    def _explained(self, file: str) -> Iterator[None]:
        from huggingface_hub import errors

        causes = {
            errors.GatedRepoError: "it is gated; accept its terms on the hub, and set HF_TOKEN",
            errors.RepositoryNotFoundError: "there is no such model, or it needs HF_TOKEN",
            errors.RevisionNotFoundError: f"it has no revision {self.revision}",
            errors.RemoteEntryNotFoundError: f"it has no {file}",
            errors.HFValidationError: "that is no name of a model",
        }
        try:
            yield
        except (
            errors.HfHubHTTPError,
            errors.EntryNotFoundError,
            errors.HFValidationError,
        ) as error:
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            cause = "the hub cannot be reached, and it is not in the cache"
            if response is not None:
                cause = f"the hub answers {response.status_code} for its {file}; check the name"
            known = (words for kind, words in causes.items() if isinstance(error, kind))
            raise InputError(f"{self.text}: {next(known, cause)}") from error


def _inside(file: str, name: str) -> str:
    if file.startswith("/") or ".." in PurePosixPath(file).parts:
        raise InputError(f"{name}: it names {file!r}, which is outside its folder")
    return file
