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
        (
            "import numpy as np\nnp.zeros(1, np.float)",
            "line 2: NumPy has removed np.float; write float",
        ),
        ("import numpy as np\nnp.NaN", "write np.nan"),
        ("from numpy import product", "write np.prod"),
        ("import numpy as np\ndets = np.ones((2, 5))\nif dets == []: pass", "len(dets) == 0"),
        ("import numpy as np\nnp.ones(8)[: np.round(0.25 * 8)]", "int()"),
        ("import numpy as np\nnp.random.choice(8, size=8 / 4)", "int()"),
        ("import numpy as np\nnp.array([[1], [1, 2]])", "dtype=object"),
        ("import yaml\nyaml.load('a: 1')", "safe_load"),
    ],
)
def test_old_scripts_are_told_what_to_change(tmp_path, cli, source, advice):
    status, _, err = cli("legacy", "run", write_text(tmp_path / "old.py", source))
    assert (status, "old.py" in err, advice in err) == (1, True, True)


def test_a_script_runs_under_the_flavour_that_it_imports(tmp_path):
    source = "import sys\nfrom model.config import cfg\nprint(cfg.POOLING_MODE, *sys.argv[1:])"
    script = write_text(tmp_path / "old.py", source)
    command = [sys.executable, "-m", "roikit", "legacy", "run", script, "--gpu", "0", "-h"]
    assert subprocess.check_output(command, text=True).strip() == "crop --gpu 0 -h"


def test_any_other_failure_keeps_its_traceback(tmp_path, cli):
    source = "import numpy as np\nnp.ones(2) + np.ones(3)"
    with pytest.raises(ValueError, match="broadcast"):
        cli("legacy", "run", write_text(tmp_path / "old.py", source))


@pytest.mark.parametrize("imports", ["datasets", "datasets.imdb", "datasets, rpn_msr.generate"])
def test_a_module_of_datasets_serves_as_its_class(pets, tmp_path, cli, imports):
    source = f"""import {imports}
class kitti(datasets.imdb):
    def __init__(self, split):
        datasets.imdb.__init__(self, "kitti_" + split)
print(kitti("val").name, isinstance(kitti("val"), datasets.imdb.imdb))
test = datasets.pascal_voc("test", "2007")
print(test.num_images, isinstance(test, datasets.imdb), datasets.ROOT_DIR)
"""
    _, out, _ = cli("legacy", "run", write_text(tmp_path / "old.py", source))
    assert out.split() == ["kitti_val", "True", "2", "True", str(tmp_path)]
