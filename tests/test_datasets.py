"""Loaders, on small files in the distributed formats."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from skimbal import datasets

ATTRIBUTES = "3\nBald Young \n1.jpg -1  1\n2.jpg  1 -1\n3.jpg -1 -1\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_a_folder_of_class_folders(tmp_path):
    touch(tmp_path, "cat/a.JPG", "cat/more/é.png", "dog/b.jpeg", "cover.png", "cat/.DS_Store")
    touch(
        tmp_path,
        "cat/._a.JPG",
        "dog/Thumbs.db",
        ".cache/c.png",
        "__MACOSX/cat/a.JPG",
        "empty/x.txt",
    )
    found = datasets.load_image_folder(tmp_path)
    assert found.data.tolist() == [
        str(tmp_path / n) for n in ("cat/a.JPG", "cat/more/é.png", "dog/b.jpeg")
    ]
    assert found.target.tolist() == ["cat", "cat", "dog"]
    with pytest.raises(ValueError, match="no subfolders with images"):
        datasets.load_image_folder(tmp_path / "dog")


def celeba(root, text, name="list_attr_celeba.txt"):
    touch(root, "Img/img_align_celeba/1.jpg", f"Anno/{name}")
    (root / "Anno" / name).write_bytes(text.encode())
    (root / "list_eval_partition.txt").write_text("3.jpg 2\n1.jpg 0\n2.jpg 0\n")
    return root


@pytest.mark.parametrize(
    "name, text",
    [
        ("list_attr_celeba.txt", ATTRIBUTES),
        ("List_Attr_CelebA.TXT", "\ufeff" + ATTRIBUTES.replace("\n", "\r\n\r\n")),
        ("list_attr_celeba.csv", "Bald,image_id,Young\n-1,1.jpg,1\n1,2.jpg,-1\n-1,3.jpg,-1"),
        ("list_attr_celeba.csv", ",file,Bald,Young\n0,1.jpg,-1,1\n1,2.jpg,1,-1\n2,3.jpg,-1,-1"),
        ("list_attr_celeba.csv", "image_id,Bald,Young\n1.jpg,-1,1\n2.jpg,1,-1\n3.jpg,-1,-1"),
        ("list_attr_celeba.csv", "id,Bald,Young\nname,n,n\n1.jpg,0,1\n2.jpg,1,0\n3.jpg,0,0"),
        ("list_attr_celeba.csv", '"id";"Bald";"Young"\n"1.jpg";0;1\n2.jpg;1;0\n;;\n3.jpg;0;0'),
    ],
)
def test_celeba(tmp_path, name, text):
    faces = datasets.load_celeba(celeba(tmp_path, text, name))
    assert faces.target.tolist() == [[0, 1], [1, 0], [0, 0]]
    assert faces.attribute_names.tolist() == ["Bald", "Young"]
    assert faces.partition.tolist() == [0, 0, 2]
    assert datasets.load_celeba(tmp_path, "test").data.tolist() == [
        str(tmp_path / "Img/img_align_celeba/3.jpg")
    ]


@pytest.mark.parametrize(
    "match, text",
    {
        "announces 3": ATTRIBUTES[:-12],
        "one line that names": ATTRIBUTES.replace("Bald", "Very Bald"),
        "both look like names": "id,Bald,Young\nfile,a,b\n1.jpg,0,1",
        "Line 2": "id,Bald,Young\n1.jpg,,1\n2.jpg,,1",
        "Line 5": ATTRIBUTES[:-3],
        "Line 4": ATTRIBUTES.replace("2.jpg", "1.jpg"),
        "no partition for 4.jpg": ATTRIBUTES.replace("3.jpg", "4.jpg"),
    }.items(),
)
def test_a_broken_celeba_file_is_explained(tmp_path, match, text):
    with pytest.raises(ValueError, match=match):
        datasets.load_celeba(celeba(tmp_path, text))


def cells(items):
    return np.array(items, dtype=object)[:, None]


def test_rap(tmp_path):
    touch(tmp_path, "RAP_dataset/a.png")
    annotation = {
        "imagesname": cells(["a.png", "b.png", "cc.png"]),
        "label": np.array([[0, 1, 1], [2, 0, 1], [1, 1, 0]], dtype=np.uint8),
        "attribute_eng": cells(["Female", "Hat", "Bag"]),
        "partion": cells([{"train": [1, 2], "test": [3]}, {"train": [2, 3], "test": [1]}]),
    }
    savemat(tmp_path / "RAP_annotation.mat", {"RAP_annotation": annotation})
    rap = datasets.load_rap(tmp_path, split=1, n_attributes=2)
    assert_array_equal(rap.target, [[0, 1], [np.nan, 0], [1, 1]])
    assert (rap.train.tolist(), rap.test.tolist()) == ([1, 2], [0])
    assert rap.attribute_names.tolist() == ["Female", "Hat"]
    assert rap.data[2] == str(tmp_path / "RAP_dataset/cc.png")


def test_xlsa17_keeps_test_rows_out_of_training(tmp_path):
    savemat(
        tmp_path / "res101.mat",
        {"features": np.arange(10.0).reshape(2, 5), "labels": [[2], [2], [1], [1], [3]]},
    )
    splits = {
        "trainval_loc": [1, 3],
        "test_seen_loc": [2, 4],
        "test_unseen_loc": [5],
        "train_loc": [1, 2],
    }
    table = {"att": np.arange(6.0).reshape(2, 3), "allclasses_names": cells(["ox", "bat", "seal"])}
    savemat(tmp_path / "att_splits.mat", splits | table)
    found = datasets.load_xlsa17(tmp_path)
    assert found.data[1].tolist() == [1, 6] and found.class_attributes["bat"].tolist() == [1, 4]
    assert found.target[found.trainval].tolist() == ["bat", "ox"]
    assert found.train.tolist() == [0] and "val" not in found
    (tmp_path / "res101.mat").write_bytes(b"half a file")
    with pytest.raises(ValueError, match=r"res101\.mat"):
        datasets.load_xlsa17(tmp_path)


def test_long_tail():
    y = np.arange(60_000) % 10
    rows, labels = datasets.make_long_tail(np.arange(60_000), y, ratio=100, n_largest=3000)
    assert np.bincount(labels).tolist() == [int(3000 * 0.01 ** (c / 9)) for c in range(10)]
    assert rows[labels == 9].max() == 299
    with pytest.raises(ValueError, match="at most 6000"):
        datasets.make_long_tail(y, y, n_largest=7000)


def test_linked_folders_are_followed_once_and_parts_are_not_classes(tmp_path):
    touch(tmp_path, "train/cat/a.png", "train/dog/b.png", "test/cat/c.png", ".store/d.png")
    (tmp_path / "train/cat/more").symlink_to(tmp_path / ".store")
    (tmp_path / "train/cat/up").symlink_to(tmp_path / "train")
    assert datasets.load_image_folder(tmp_path / "train").target.tolist() == ["cat", "cat", "dog"]
    with pytest.raises(ValueError, match="parts of a data set"):
        datasets.load_image_folder(tmp_path)
