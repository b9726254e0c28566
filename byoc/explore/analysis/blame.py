"""Describe an exception that a user's target raised."""

import traceback

from byoc.errors import ByocError
from byoc.files import is_installed


def describe_error(error: BaseException) -> str:
    """byoc's own errors speak for themselves. Any other is placed at the last line of the user's code."""
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    if isinstance(error, ByocError):
        return text
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_installed(frame.filename)] or list(frames)
    place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    return f"{place}{type(error).__name__}: {text}"
