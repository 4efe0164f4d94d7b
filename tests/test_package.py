import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_holds_the_whole_package_and_nothing_else(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as opened:
        shipped = {name for name in opened.namelist() if ".dist-info/" not in name}
    source = [own.relative_to(ROOT / "src") for own in (ROOT / "src").rglob("*") if own.is_file()]
    assert shipped == {own.as_posix() for own in source if own.suffix != ".pyc"}
    assert {"roikit/py.typed", "roikit/pages/check.html"} <= shipped
    assert all(name.startswith("roikit/") for name in shipped)
