"""Sweeps, synthesis and reports."""

from byoc.explore.analysis.points import Point
from byoc.explore.reports.run_page import write_report
from byoc.explore.reports.trace import write_trace
from byoc.explore.sweeps import sweep
from byoc.explore.sweeps.storage import SweepResults, load_sweep
from byoc.explore.sweeps.synthesis import Synthesis, run_yosys, synthesize

__all__ = [
    "Point",
    "SweepResults",
    "Synthesis",
    "load_sweep",
    "run_yosys",
    "sweep",
    "synthesize",
    "write_report",
    "write_trace",
]
