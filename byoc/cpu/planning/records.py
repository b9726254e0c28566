"""Tuning records: a line of JSON for each schedule that was timed."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from byoc.cpu.emit.schedule import Preferences, Schedule, without_signs
from byoc.cpu.machine import Machine
from byoc.errors import InputError
from byoc.files import replacing

FORMAT = 1


class TuningRecord(NamedTuple):
    machine: str
    workload: str
    schedule: Schedule
    seconds: float


def machine_name(machine: Machine) -> str:
    return f"{machine.isa.name} on {machine.tune}"


def _parse(line: str) -> TuningRecord:
    fields = json.loads(line)
    if fields["format"] != FORMAT:
        raise InputError(f"it has format {fields['format']!r}, and this byoc reads {FORMAT}; upgrade byoc")
    dot, *sizes = (fields["schedule"][name] for name in Schedule._fields)
    schedule = Schedule(str(dot), *map(int, sizes))
    return TuningRecord(str(fields["machine"]), str(fields["workload"]), schedule, float(fields["seconds"]))


def read_records(path: Path) -> list[TuningRecord]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(f"cannot read the tuning records {path}: {cause}") from error
    records = []
    for number, line in enumerate(lines, 1):
        try:
            records += [_parse(line)] if line.strip() else []
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            cause = str(error) if isinstance(error, InputError) else "it is not a record of `byoc tune`"
            raise InputError(f"cannot read line {number} of the tuning records {path}: {cause}") from error
    return records


def append_records(path: Path, new: Iterable[TuningRecord]) -> None:
    records = [*(read_records(path) if path.exists() else ()), *new]
    with replacing(path) as file:
        for record in records:
            fields = {"format": FORMAT, **record._asdict(), "schedule": record.schedule._asdict()}
            file.write(f"{json.dumps(fields)}\n".encode())


def preferences(records: Iterable[TuningRecord], machine: Machine) -> Preferences:
    """On this kind of processor. Slower schedules are kept, since the fastest may no longer be offered."""
    by_workload: dict[str, list[Schedule]] = {}
    for record in sorted(records, key=lambda each: each.seconds):
        if record.machine == machine_name(machine):
            by_workload.setdefault(without_signs(record.workload), []).append(record.schedule)
    return by_workload
