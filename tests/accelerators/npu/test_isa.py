import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from byoc.accelerators.npu import disassemble, isa
from byoc.accelerators.npu.generate import generated
from byoc.errors import InputError
from byoc.files import shipped
from tests.support import Network
from tests.support.npu import DEFAULT, image_of


def records(kind):
    def values(field):
        if issubclass(field.kind, isa.Record):
            return records(field.kind)
        if issubclass(field.kind, isa.Documented):
            return st.sampled_from(field.kind)
        least = -field.signed << field.width - 1
        return st.integers(least, least + 2**field.width - 1).map(field.kind)

    return st.builds(
        kind, **{field.name: values(field) for field in isa.layout(kind) if field.name != "opcode"}
    )


@given(st.lists(st.one_of(*map(records, isa.COMMANDS.values())), max_size=3))
def test_commands_decode_to_themselves(commands):
    assert list(isa.decode(b"".join(command.encode() for command in commands))) == commands


def test_disassembly_numbers_commands_by_engine_and_leaves_out_zeros():
    commands = [
        isa.Load(address=0x2000, row_bytes=48, rows=1),
        isa.Load(place=isa.Place.PACKED, base=isa.Base.INPUTS),
        isa.Compute(after_loads=2, first_row=-64, first_scale=isa.Scale(5, right_shift=31)),
    ]
    assert disassemble(b"".join(command.encode() for command in commands)).splitlines() == [
        "    1 load    constants address=0x2000 row_bytes=48 rows=1",
        "    2 load    packed inputs",
        "    1 compute after_loads=2 dot first_row=-64 first_scale=(multiplier=5 right_shift=31)",
    ]


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (bytes(32), "byte 0 has the opcode 0 and 0 beats"),
        (isa.Load().encode() + isa.Load(rows=1).encode()[:16], "inside the command at byte 16"),
    ],
)
def test_a_damaged_stream_is_named(stream, message):
    with pytest.raises(InputError, match=message):
        disassemble(stream)


@pytest.mark.parametrize("fields", [{"rows": 2**20}, {"rows": -1}, {"minimum": 256}, {"minimum": -257}])
def test_a_field_never_spills_into_its_neighbour(fields):
    with pytest.raises(OverflowError, match=next(iter(fields))):
        isa.Compute(**fields).encode()


def test_the_verilog_package_and_the_manual_are_up_to_date():
    for path, text in generated(shipped("hw").parent).items():
        assert path.read_text() == text, "run python -m byoc.accelerators.npu.generate"


def test_the_verilog_defaults_are_the_targets():
    declared = re.findall(r"parameter int (\w+) = (\d+)", shipped("hw", "npu", "npu.sv").read_text())
    assert {name: int(value) for name, value in declared} == DEFAULT.config.parameters


def test_an_image_prints_as_its_disassembly():
    net = Network()
    image = image_of(net.build(net.dense(net.data(1, 16), 4)))
    assert [line.split()[1] for line in str(image).splitlines()] == ["load", "load", "compute", "store"]
