"""A target that carries a reshape through someone else's asynchronous FIFO, from one clock to another."""

from pathlib import Path

from byoc import rtl
from byoc.backend import Pattern, Reject, op, parameter, value
from byoc.ops import layout

SOURCE = Path(__file__).resolve().parents[3] / "shared" / "rtl" / "async-fifo" / "axis_async_fifo.v"


def fits_a_word(match):
    if match.output.dtype.itemsize > 4:
        return Reject(f"a word has 32 bits, too few for {match.output.dtype}")
    return None


class AsyncFifo(rtl.RtlTarget):
    """A reshape keeps its elements and their order, which is all that a FIFO does."""

    write_ns: int = parameter(3, "the period of the clock that fills it, whose cycles are counted")
    read_ns: int = parameter(7, "the period of the clock that empties it")
    source: str = parameter(str(SOURCE), "its Verilog")

    patterns = (Pattern("reshape", op(layout.reshape, value("data")), check=fits_a_word),)

    def design(self):
        return rtl.Design(
            self.source,
            parameters={"DEPTH": 64, "DATA_WIDTH": 32},
            clock={"s_clk": self.write_ns, "m_clk": self.read_ns},
            reset=["s_rst", "m_rst"],
            tie={"s_pause_req": 0, "m_pause_req": 0},
            buses={"fill": rtl.Stream("s_axis", clock="s_clk"), "drain": rtl.Stream("m_axis", clock="m_clk")},
        )

    def drive(self, device, match, data):
        device.fill.send(data=data)
        return device.drain.receive(match.output.shape, data.dtype, port="data")
