"""Keep each outcome in the cache as it arrives, so that a sweep resumes however it ended."""

import json
from functools import cache as once

from byoc import cache
from byoc.errors import InputError
from byoc.explore.sweeps.sources import file_digest
from byoc.explore.sweeps.tasks import Outcome
from byoc.files import replacing


class PointStore:
    """Sees each of the user's files as it was when this sweep first looked at it."""

    def __init__(self) -> None:
        self._folder = cache.root() / "points"
        self.digest_of = once(file_digest)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write the cache in {self._folder}: {error.strerror}; "
                "set BYOC_CACHE_DIR to a writable folder"
            ) from error

    def changed_file(self, outcome: Outcome) -> str | None:
        """One of the files behind an outcome that has other content now."""
        return next(
            (path for path, digest in outcome["files"].items() if self.digest_of(path) != digest), None
        )

    def find(self, key: str) -> Outcome | None:
        try:
            outcome = json.loads((self._folder / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return None if self.changed_file(outcome) else outcome

    def add(self, key: str, outcome: Outcome) -> None:
        with replacing(self._folder / f"{key}.json") as file:
            file.write(json.dumps(outcome).encode())

    def discard(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink(missing_ok=True)
