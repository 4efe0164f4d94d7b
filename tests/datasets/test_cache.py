import os
import subprocess
import sys

import pytest

import roikit
from roikit.datasets.formats import voc

from support import objects_by_name, write_text, write_voc


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("ROIKIT_CACHE", str(tmp_path / "cache"))
    for name in "ab":
        write_voc(tmp_path / f"data/{name}.jpg")
    write_text(tmp_path / "data/train.txt", "a")
    return tmp_path / "data"


def edit_keeping_mtime(file, old, new):
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_second_load_parses_nothing_and_writes_nothing_in_the_dataset(data, monkeypatch):
    files, first = sorted(data.iterdir()), objects_by_name(roikit.load(data))
    monkeypatch.delattr(voc, "parse_xml")
    assert objects_by_name(roikit.load(data)) == first
    assert sorted(data.iterdir()) == files


@pytest.mark.skipif(os.name == "nt", reason="Windows reports no change time")
def test_edits_that_keep_size_and_time_are_noticed(data):
    roikit.load(data, "train")
    edit_keeping_mtime(data / "a.xml", "cat", "bat")
    assert objects_by_name(roikit.load(data, "train"))["a.jpg"][0][0] == "bat"
    edit_keeping_mtime(data / "train.txt", "a", "b")
    assert list(objects_by_name(roikit.load(data, "train"))) == ["b.jpg"]


def test_added_and_removed_files_are_noticed(data):
    roikit.load(data)
    write_voc(data / "more/c.jpg")
    (data / "a.xml").unlink()
    assert list(objects_by_name(roikit.load(data))) == ["b.jpg", "c.jpg"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-5], lambda data: data[:-40] + bytes([7]) * 40]
)
def test_a_damaged_entry_is_rebuilt(data, tmp_path, damage):
    expected = objects_by_name(roikit.load(data))
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(broken := damage(entry.read_bytes()))
    assert objects_by_name(roikit.load(data)) == expected
    assert entry.read_bytes() != broken


def test_a_cache_that_cannot_be_written_is_skipped(data, monkeypatch):
    monkeypatch.setenv("ROIKIT_CACHE", str(data / "a.jpg" / "cache"))
    assert len(roikit.load(data)) == 2


def test_processes_may_race(data, tmp_path):
    code = "import roikit, sys; assert len(roikit.load(sys.argv[1])) == 2"
    racers = [subprocess.Popen([sys.executable, "-c", code, data]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert len(list((tmp_path / "cache").iterdir())) == 1
