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


def test_a_typed_config_of_an_earlier_release_still_reads(tmp_path, capsys):
    config = write_text(tmp_path / "c.toml", "hold-back = 0.2\nrpn_deviation = 0.5")
    assert user_settings(config, {}) == {"val_fraction": 0.2}
    assert "rpn_deviation is no longer a setting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("rpn_deviation = 0.01", True),
        ("rpn_deviation = 0.01\nneck = 'merge'", True),
        ("rpn_deviation = 0.01\nneck = 'pyramid'", False),
        ("handed_on_proposals = 2000\ntrain_proposals = 300", True),
        ("handed_on_proposals = 2000\ntrain_proposals = 2000", False),
    ],
)
def test_a_retired_setting_is_silent_only_if_its_value_still_applies(tmp_path, capsys, text, warns):
    user_settings(write_text(tmp_path / "c.toml", text), {})
    assert ("is no longer a setting" in capsys.readouterr().err) == warns


def test_a_stride_keeps_the_preset_and_a_trunk_says_why_it_does_not():
    def chosen(**given):
        return fitting.choose_preset(objects_of_size(100), given, fitting.Device())

    assert chosen(stride=8) == chosen() and chosen()[0] == "dino"
    assert chosen(trunk="resnet34")[0] == "fast"
    assert "a trunk" in chosen(trunk="resnet34")[1]


def test_help_starts_with_the_common_flags_and_lists_few(cli):
    lines = cli("train", "--help")[1].splitlines()
    flags = [line.split()[0] for line in lines if line.startswith("  --")]
    assert len(flags) < 50
    assert {"--out", "--minutes", "--preset", "--weights"} <= set(flags[:12])


def test_resolved_settings_give_the_same_run_again(tmp_path):
    settings = fitting.resolve(objects_of_size(40), {"preset": "r18-fpn"})
    write_config(tmp_path / "c.toml", flatten(settings))
    assert fitting.resolve(objects_of_size(200), user_settings(tmp_path / "c.toml", {})) == settings
