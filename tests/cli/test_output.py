import sys

from byoc.cli.output import print_table


def test_a_table_wraps_its_headings_and_cuts_long_names_only_to_fit_a_terminal(capsys, monkeypatch):
    def printed(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        print_table(["layer", "compute cycles", "bytes written"], [[name, "1", "2"]], numeric={1, 2})
        lines = capsys.readouterr().out.splitlines()
        return lines, max(map(len, lines))

    name = "block/" * 6 + "conv"
    piped, width = printed(50)
    assert len(piped) == 3 and width > 70
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert printed(width) == (piped, width)
    wrapped, width = printed(70)
    assert width <= 70 and wrapped[1].split() == ["cycles", "written"] and name in wrapped[-1]
    cut, width = printed(50)
    assert width <= 50 and cut[-1].split()[0].startswith("...") and cut[-1].split()[0].endswith("/conv")
