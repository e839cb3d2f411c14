"""Searches on Dask, and one fit under torchrun."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, output, quick
from sklearn.model_selection import GridSearchCV

import skimbal
from skimbal import ABNZeroShotClassifier, TripletFeatureExtractor, presets


@pytest.mark.filterwarnings("default")
def test_a_search_on_a_local_dask_cluster():
    from distributed import Client, LocalCluster

    search = GridSearchCV(quick(), {"lr": [0.001, 0.01]}, cv=2, scoring="neg_log_loss")
    expected = search.fit(*blobs()).cv_results_["mean_test_score"]
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        search.set_params(n_jobs=2).fit(*blobs())
        assert any(client.run(lambda: "skimbal" in sys.modules).values())
    assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-4)


SCRIPT = """
import os, pickle, sys, torch, skimbal
from pathlib import Path
from samples import blobs, output
folder, rank, saves = Path(sys.argv[1]), os.environ["RANK"], []
save = torch.save
torch.save = lambda *args: saves.append(save(*args))
X, y = blobs((101, 20, 10))
results = [output(model.fit(X, y), X) for model in pickle.loads((folder / "models").read_bytes())]
if rank == "0":  # a fit that the other process never starts
    skimbal._training._distributed._PATIENCE = 0.5
    skimbal.DCLClassifier(max_epochs=1, device="cpu").fit(X, y)
(folder / rank).write_bytes(pickle.dumps((results, len(saves))))
"""


def test_two_processes_train_the_model_that_one_does(tmp_path):
    gentle = {
        "batch_size": 32,
        "optimizer": "sgd",
        "lr": 0.05,
        "max_epochs": 3,
        "random_state": 0,
        "device": "cpu",
    }
    models = [
        presets.dcl(**gentle),
        quick(**gentle),
        quick(TripletFeatureExtractor, **gentle),
        quick(ABNZeroShotClassifier, solver="gradient", attribute_balance=5.0, **gentle),
    ]
    X, y = blobs((101, 20, 10))
    unseeded = quick(checkpoint_dir=tmp_path / "checkpoints", random_state=None)
    (tmp_path / "models").write_bytes(pickle.dumps([*models, unseeded]))
    (tmp_path / "train.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    folders = Path(__file__).parent, Path(skimbal.__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    subprocess.run(
        [sys.executable, *launch, tmp_path / "train.py", tmp_path],
        env=environment,
        check=True,
        timeout=300,
    )
    (first, first_saves), (second, second_saves) = (
        pickle.loads((tmp_path / rank).read_bytes()) for rank in "01"
    )
    assert (first_saves, second_saves) == (2, 0)
    for a, b in zip(first, second, strict=True):
        assert_array_equal(a, b)
    for model, found in zip(models, first, strict=False):
        assert_allclose(found, output(model.fit(X, y), X), atol=1e-3)
