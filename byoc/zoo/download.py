"""Fetch one file and check it against the manifest. Progress goes to standard error."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from byoc.errors import DownloadError

_PATIENCE_SECONDS = 15


def from_url(url: str, sha256: str, folder: Path) -> Path:
    import pooch

    print(f"Downloading {url}", file=sys.stderr)
    path = folder / "download"
    try:
        pooch.HTTPDownloader(progressbar=True, timeout=_PATIENCE_SECONDS)(url, str(path), None)
    except OSError as error:
        raise DownloadError(f"cannot download {url} ({_cause(error)})") from error
    return _checked(path, sha256, url)


def from_hub(repository: str, revision: str, file: str, sha256: str) -> Path:
    """The file in Hugging Face's own cache, which other tools share."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    source = f"{repository}/{file}"
    if not isinstance(path := hub.try_to_load_from_cache(repository, file, revision=revision), str):
        print(f"Downloading {source} from {hub.constants.ENDPOINT}", file=sys.stderr)
        url = hub.hf_hub_url(repository, file, revision=revision)
        try:
            # One plain request first: with no network, the download would retry for long before it gave up.
            # A hub that answers with an error may only be busy, and the download knows when to try again.
            with suppress(HfHubHTTPError):
                hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            path = hub.hf_hub_download(repository, file, revision=revision)
        except Exception as error:  # The hub's releases differ in their HTTP library and its exceptions.
            raise DownloadError(f"cannot download {url} ({_cause(error)})") from error
    return _checked(Path(path), sha256, f"{source}, in {path},")


def _cause(error: BaseException) -> str:
    """The innermost error says what happened; those around it describe connection pools."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).splitlines()[0]


def _checked(path: Path, sha256: str, source: str) -> Path:
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != sha256:
        raise DownloadError(f"{source} has the SHA-256 {found}, not {sha256}")
    return path
