import pytest

from byoc import zoo
from byoc.errors import DownloadError
from tests.cli.demo_output import README, SHOWN
from tests.support.cli import run_cli


def table(printed):
    return {line.split("  ")[0]: line.split() for line in printed.splitlines() if " lanes " in line}


def test_without_the_hub_the_demo_shows_cycles_but_no_label(capfd, monkeypatch):
    def unreachable():
        raise DownloadError("no route")

    monkeypatch.setattr(zoo, "mobilenet_v2", unreachable)
    done = run_cli(capfd, "demo")
    rows = table(done.out)
    assert done.status == 0
    assert "The hub cannot be reached" in done.out
    assert [row[3] for row in rows.values()] == ["0%", "0%", "100%"]
    on_cpu, regions, crossing = zip(*(row[4:7] for row in rows.values()), strict=True)
    assert int(on_cpu[0]) >= int(regions[0]) > 50 and crossing[0] == crossing[1] != "0"
    assert (on_cpu[2], regions[2], crossing[2]) == ("0", "1", "0")
    few, many = (int(rows[f"vadd, {lanes} lanes"][7].replace(",", "")) for lanes in (4, 32))
    assert few / many == pytest.approx(8, rel=1e-3)
    assert all(len(row) == 10 for row in rows.values())


@pytest.mark.hub
@pytest.mark.system
def test_the_demo_sees_a_cat_and_prints_what_the_readme_shows(capfd):
    printed = run_cli(capfd, "demo").out
    assert SHOWN.findall(README.read_text()) == [printed], "run: python -m tests.cli.demo_output"
    rows = table(printed)
    assert len(rows) == 3
    assert all("cat" in " ".join(row[10:]) for row in rows.values())
