"""Installs that cannot write anywhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import skimbal


def test_a_read_only_install_with_no_home_fits_and_predicts(tmp_path):
    package = tmp_path / "skimbal"
    shutil.copytree(Path(skimbal.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for folder in [package, *package.rglob("*/")]:
        (folder / "__pycache__").touch()  # a file in its way stops root too
    script = """
import os, skimbal, skimbal._svm._smo_steps
assert skimbal.__file__.startswith(os.getcwd())
X, y = [[i] for i in range(40)], [0] * 30 + [1] * 10
model = skimbal.DCLClassifier(blend="trees", random_state=0).fit(X, y)
assert model.predict([[1], [38]]).tolist() == [0, 1]
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | nowhere, check=True
    )
