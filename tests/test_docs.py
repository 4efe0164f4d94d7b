import argparse
import re
import shlex
import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import roikit
from roikit import images
from roikit.cli import flags
from roikit.legacy import aliases, config
from roikit.legacy.defaults import Flavour
from roikit.settings.flat import flatten, overlay
from roikit.settings.presets import PRESETS
from roikit.settings.training import Settings
from roikit.training import launch
from roikit.video.writer import video_writer

from support import TINY, write_text

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page):
    """Python, TOML, and each shell line that calls roikit, in the page's order."""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text_of(page), re.M | re.S):
        if language == "sh":
            yield from (("sh", line) for line in code.splitlines() if line.startswith("roikit "))
        elif language in ("python", "toml"):
            yield language, code


@pytest.fixture
def reader(shapes, tmp_path, monkeypatch, cli, shared_traces):
    """A working directory with the files that the pages speak of, where training is brief."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes, "my-data")
    shutil.copytree(shapes / "test", "new-photos", ignore=shutil.ignore_patterns("*.xml"))
    shutil.copy(shapes / "test/test-000.jpg", "photo.jpg")
    with video_writer(Path("clip.mp4"), Fraction(10)) as append:
        for number in range(6):
            append(np.roll(images.decode("photo.jpg"), 4 * number, axis=1), number / 10)
    cli("convert", shapes, "data/VOCdevkit2007/VOC2007", "--to", "voc")
    run_training = launch.run_training

    def briefly(request, start_time):
        given = overlay(request.given, TINY | {"preset": "fast", "steps": 2})
        return run_training(replace(request, given=given), start_time)

    monkeypatch.setattr(launch, "run_training", briefly)
    yield
    aliases.uninstall()
    config.reset(Flavour.PY)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda p: p.name
)
def test_the_examples_run(page, reader, cli):
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            write_text(Path("recipe.toml"), code)
        else:
            status, _, err = cli(*shlex.split(code, comments=True)[1:])
            assert status == 0, f"{code}\n{err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert heading in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def test_the_manual_names_every_preset_and_exactly_the_settings_that_have_flags():
    named = set(re.findall(r"`([\w-]+)`", text_of("docs/settings.md")))
    parser = argparse.ArgumentParser(add_help=False)
    flags.add_settings(parser, Settings())
    with_flags = {action.dest for action in parser._actions}
    assert named & flatten(Settings()).keys() == with_flags
    assert named >= PRESETS.keys() and {name for name in named if "_" in name} <= with_flags


def test_every_public_name_is_described():
    assert {name for name in roikit.__all__ if name not in text_of("docs/api.md")} == set()
