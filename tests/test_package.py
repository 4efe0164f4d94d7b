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
    source = [
        path.relative_to(ROOT / "src") for path in (ROOT / "src").rglob("*") if path.is_file()
    ]
    assert shipped == {path.as_posix() for path in source if path.suffix != ".pyc"}
    assert {"roikit/py.typed", "roikit/viz/templates/check.html"} <= shipped
    assert all(name.startswith("roikit/") for name in shipped)
