from dataclasses import dataclass

import pytest

from byoc.cli import main


@dataclass
class Finished:
    status: int
    out: str
    err: str


def run_cli(capture, *arguments):
    """Run a command in this process. `capture` is pytest's capsys or capfd."""
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return Finished(stopped.value.code or 0, *capture.readouterr())
