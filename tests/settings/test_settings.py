import numpy as np
import pytest

import roikit
from roikit import fitting
from roikit.settings.flat import flatten, user_settings, write_config

from support import table, write_text


def objects_of_size(side, aspect_ratio=1.0):
    widths = side * np.linspace(0.8, 1.25, 40)
    return table([[(0, 0, width, width * aspect_ratio)] for width in widths])


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    config = write_text(
        tmp_path / "c.toml", "\ufeffchannels = 32\r\npool-size = 3\r\nminutes = 9\r\n"
    )
    given = user_settings(config, {"pool_size": "4", "steps": 7})
    settings = flatten(fitting.resolve(objects_of_size(100), given))
    chosen = [settings[name] for name in ("neck", "channels", "pool_size", "minutes", "steps")]
    assert chosen == ["merge", 32, 4, None, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batchsize = 4", "did you mean batch_size"),
        ("batch_size = 0", "batch_size cannot be 0"),
        ("minutes = nan", "minutes cannot be"),
        ("minutes = 1\nsteps = 2", "only one of"),
        ("[train]\nminutes = 1", r"remove the line \[train\]"),
        ("minutes: 3", "not valid TOML"),
        ("version = 99", "upgrade"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(roikit.DataError, match=rf"c\.toml: .*{cause}"):
        user_settings(write_text(tmp_path / "c.toml", text), {})


def test_resolved_settings_give_the_same_run_again(tmp_path):
    settings = fitting.resolve(objects_of_size(40), {"preset": "r18-fpn"})
    write_config(tmp_path / "c.toml", flatten(settings))
    assert fitting.resolve(objects_of_size(200), user_settings(tmp_path / "c.toml", {})) == settings
