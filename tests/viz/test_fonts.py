import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from roikit.viz import fonts
from roikit.viz.drawing import Overlay, draw_boxes


@pytest.fixture
def installed(monkeypatch):
    files = []
    monkeypatch.setattr(fonts, "_installed_files", lambda: files)
    fonts._font_file.cache_clear(), fonts._warn_once.cache_clear()
    yield files
    fonts._font_file.cache_clear()


def write_font(path, letters):
    """A font in which each letter is a triangle of its own height."""
    glyphs = {}
    for number, name in enumerate([".notdef", *map(ascii, letters)], 1):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0)), pen.lineTo((0, 100 * number)), pen.lineTo((500, 0)), pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(letter): ascii(letter) for letter in letters})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.save(path)
    return str(path)


def drawn(name):
    overlay = Overlay.by_class(np.array([[9, 30, 60, 60]]), np.array([0]), [name])
    return draw_boxes(np.zeros((64, 96, 3), np.uint8), overlay)


def test_an_installed_font_with_the_letters_is_used(installed, tmp_path):
    installed += [
        write_font(tmp_path / "a.ttf", "0.#猫"),
        write_font(tmp_path / "b.ttf", "0.#猫狗"),
    ]
    text, font = fonts.legible("狗 0.9", 12)
    assert (text, font.path) == ("狗 0.9", installed[1])
    assert not np.array_equal(drawn("猫"), drawn("狗"))


def test_without_one_names_are_transliterated(installed, capsys):
    assert np.array_equal(drawn("猫"), drawn("Mao"))
    assert fonts.legible("кот é", 12)[0] == "кот é"
    assert capsys.readouterr().err.count("fonts-noto-cjk") == 1
