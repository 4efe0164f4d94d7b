import subprocess
import sys
import types

import pytest

import roikit
from roikit.legacy import aliases, install
from roikit.legacy.defaults import Flavour

from support import write_text


@pytest.mark.parametrize("flavour", Flavour)
def test_every_old_module_imports_without_torch(flavour):
    packages = aliases.packages_of(flavour)
    names = [f"{package}.{module}" for package in packages for module in packages[package]]
    code = f"import sys, roikit.legacy as l; l.install('{flavour}'); import {', '.join(names)}"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)


def test_a_package_of_the_same_name_is_reported(monkeypatch):
    aliases.uninstall()
    monkeypatch.setitem(sys.modules, "datasets", types.ModuleType("datasets"))
    with pytest.raises(roikit.RoikitError, match=r"datasets.*already imported"):
        install()


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("print 'x'", "Python 3"),
        ("import _init_paths\nimport caffe", "line 2: roikit replaces Caffe"),
        ("xrange(3)", "use range"),
        ("import cPickle", "use pickle"),
    ],
)
def test_old_scripts_are_told_what_to_change(tmp_path, cli, monkeypatch, source, advice):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    status, _, err = cli("legacy", "run", write_text(tmp_path / "old.py", source))
    assert (status, "old.py" in err, advice in err) == (1, True, True)


def test_a_script_runs_under_the_flavour_that_it_imports(tmp_path):
    source = "import sys\nfrom model.config import cfg\nprint(cfg.POOLING_MODE, *sys.argv[1:])"
    script = write_text(tmp_path / "old.py", source)
    command = [sys.executable, "-m", "roikit", "legacy", "run", script, "--gpu", "0", "-h"]
    assert subprocess.check_output(command, text=True).strip() == "crop --gpu 0 -h"
