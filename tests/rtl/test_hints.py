"""The edits that make Verilator's C++ faster touch only what they are meant to."""

import pytest

from byoc.rtl.building.hints import with_aligned_signals, with_branch_hints


@pytest.mark.parametrize(
    "line",
    [
        "    if (vlSelfRef.enable) {",
        "    if ((1U & vlSelfRef.flags)) {",
        "    } else if (VL_GTS_III(32, 0U, count)) {",
    ],
)
def test_a_condition_gets_one_hint(line):
    hinted = with_branch_hints(line)
    assert hinted == line.replace("if (", "BYOC_SELDOM_IF (")
    assert with_branch_hints(hinted) == hinted


@pytest.mark.parametrize(
    "line",
    [
        "    if (VL_LIKELY(((0x03bfU >= index)))) {",
        "    if (auto* found = lookup()) {",
        "    if constexpr (kTraced) {",
        '    VL_WRITEF_NX("\\n    if (ready) go",0);',
    ],
)
def test_other_lines_get_no_hint(line):
    assert with_branch_hints(line) == line


@pytest.mark.parametrize(
    ("member", "alignment"),
    [
        ("VlWide<8>/*255:0*/ word", " alignas(32)"),
        ("VlUnpacked<VlWide<64>/*2047:0*/, 495> rows", " alignas(64)"),
        ("VlWide<9>/*287:0*/ odd", ""),
        ("VlWide<8>/*255:0*/ &port", ""),
    ],
)
def test_wide_signals_are_aligned_once(member, alignment):
    aligned = with_aligned_signals(f"    {member};")
    assert aligned == f"    {member}{alignment};"
    assert with_aligned_signals(aligned) == aligned
