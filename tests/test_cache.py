import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from byoc import cache
from byoc.errors import InputError
from byoc.files import replacing

KEY = cache.digest("key")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path / "cache"))


def test_rivals_fill_an_entry_once():
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.05)
        (folder / "result").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: (cache.entry("kind", "key", fill) / "result").read_text(), range(4))
        )
    assert (results, len(fills)) == (["whole"] * 4, 1)


def test_a_half_made_entry_is_made_again_from_nothing():
    def die(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("kind", "key", die)
    assert cache.find("kind", "key") is None
    assert not (cache.entry("kind", "key", lambda folder: None) / "half").exists()


@pytest.mark.parametrize("damage", [b"", b"who", b"whale", None])
@pytest.mark.parametrize("name", ["deep/result", ".complete"])
def test_a_damaged_entry_is_made_again(name, damage):
    def fill(folder):
        (folder / "deep").mkdir()
        (folder / "deep/result").write_text("whole")

    file = cache.entry("kind", "key", fill) / name
    file.unlink() if damage is None else file.write_bytes(damage)
    assert cache.find("kind", "key") is None
    assert (cache.entry("kind", "key", fill) / "deep/result").read_text() == "whole"


def test_data_is_recalled_as_it_was_last_remembered():
    assert cache.recall("kind", "key") is None
    cache.remember("kind", "key", [1])
    cache.remember("kind", "key", {"a": 2})
    assert cache.recall("kind", "key") == {"a": 2}


def test_past_the_limit_the_least_used_of_any_kind_go_but_no_download(monkeypatch):
    def add(kind, hours_ago=0):
        folder = cache.entry(kind, KEY, lambda folder: (folder / "data").write_bytes(bytes(900_000)))
        os.utime(folder / ".complete", (0, time.time() - 3600 * hours_ago))

    kinds = ["points", "builds", "cpu", "objects", "models", "tools"]
    for age, kind in enumerate(kinds, 1):
        add(kind, age)
    cache.find("objects", KEY)
    monkeypatch.setenv("BYOC_CACHE_MIB", "3")
    add("synthesis")
    assert [kind for kind in kinds if cache.find(kind, KEY)] == ["points", "objects", "models", "tools"]


def test_rivals_may_remember_and_forget_one_key():
    def churn(number):
        for _ in range(40):
            cache.remember("kind", "key", number)
            assert cache.recall("kind", "key") in (None, *range(4))
            if number == 0:
                cache.forget("kind", "key")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))


def test_a_download_of_the_first_release_is_not_fetched_again():
    (folder := cache.root() / "models" / KEY).mkdir(parents=True)
    (folder / ".complete").touch()
    assert cache.entry("models", KEY, lambda folder: 1 / 0) == folder


def test_keys_depend_on_where_parts_end():
    assert cache.digest("ab", "c") != cache.digest("a", "bc")


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="set BYOC_CACHE_DIR"):
        cache.entry("kind", "key", lambda folder: None)


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "kept") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def test_a_replaced_file_stays_as_private_as_it_was(tmp_path):
    (tmp_path / "private").touch(0o600)
    with replacing(tmp_path / "private") as file:
        file.write(b"new")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_code_that_changed_under_a_running_process_shares_no_key(tmp_path, monkeypatch):
    (source := tmp_path / "generator.py").write_text("new = True")

    def key_of_process(imported_after):
        monkeypatch.setattr(cache, "_IMPORTED_AT", source.stat().st_ctime + imported_after)
        return cache.digest_of_code([source])

    assert key_of_process(1) == key_of_process(2)
    assert len({key_of_process(1), key_of_process(-1), key_of_process(-2)}) == 3
