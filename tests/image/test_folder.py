import os
import pickle
from pathlib import Path

import pytest

from flowline_ops import image


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(rows, root):
    return [(Path(path).relative_to(root).as_posix(), label) for path, label in rows]


def test_rows_come_in_sorted_order_whatever_the_letter_case_of_the_suffix(tmp_path):
    rows = image.folder(make(tmp_path, "dog/2.JPEG", "dog/10.png", "cat/z.webp", "cat/a/b.jpg", "dog/x.jpg/in.gif"))
    expected = [("cat/z.webp", 0), ("cat/a/b.jpg", 0), ("dog/10.png", 1), ("dog/2.JPEG", 1), ("dog/x.jpg/in.gif", 1)]
    assert (listed(rows, tmp_path), rows.classes) == (expected, ["cat", "dog"])
    copy = pickle.loads(pickle.dumps(rows))
    assert (copy, copy.classes) == (rows, rows.classes)


def test_what_systems_leave_behind_is_neither_an_image_nor_a_class(tmp_path):
    litter = ".ipynb_checkpoints/a.png", "__MACOSX/cat/a.jpg", "cat/._a.jpg", "cat/Thumbs.db", "README.md"
    assert listed(image.folder(make(tmp_path, "cat/a.jpg", *litter)), tmp_path) == [("cat/a.jpg", 0)]


def test_an_empty_or_missing_class_does_not_shift_the_labels(tmp_path):
    train = image.folder(make(tmp_path / "train", "ant/notes.txt", "bee/1.jpg", "cow/1.jpg"))
    assert [label for _, label in train] == [1, 2]
    assert [label for _, label in image.folder(make(tmp_path / "val", "cow/2.jpg"), classes=train.classes)] == [2]
    with pytest.raises(ValueError, match="cow"):
        image.folder(tmp_path / "val", classes=["ant", "bee"])


def test_images_outside_class_folders_are_pointed_out(tmp_path):
    with pytest.raises(FileNotFoundError, match="one folder for each class"):
        image.folder(make(tmp_path, "1.jpg"))
    with pytest.warns(UserWarning, match=r"1\.jpg"):
        assert len(image.folder(make(tmp_path, "cat/2.jpg"))) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_links_are_followed_but_not_in_circles(tmp_path):
    root = make(tmp_path / "set", "cat/1.jpg")
    (root / "dog").symlink_to(make(tmp_path / "elsewhere", "2.jpg"))
    (root / "cat" / "up").symlink_to(root)
    assert listed(image.folder(root), root) == [("cat/1.jpg", 0), ("dog/2.jpg", 1)]


def test_files_come_before_folders_and_a_relative_root_gives_relative_paths(tmp_path, monkeypatch):
    names = ["a/z.jpg", "a/b/y.jpg", "a/b/c/x.jpg", "a/b c/w.jpg", "a b/v.jpg"]
    monkeypatch.chdir(make(tmp_path / "set", *names).parent)
    assert [path for path, _ in image.folder("set")] == [os.path.join("set", *name.split("/")) for name in names]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "holdout/"),
        ("pets_train2017", "pets_test2017"),
        ("train", "train_holdout"),
        ("trn", "dev"),
        ("dev", "test"),
        ("train/images", "valid/images"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
@pytest.mark.parametrize("classes", [("cat", "fox"), ("cat", "dog", "elk", "fox")], ids=["lacking", "extra"])
def test_a_folder_whose_labels_would_differ_from_its_training_siblings_is_refused(tmp_path, train, val, classes):
    rows = image.folder(make(tmp_path / train, "cat/1.jpg", "dog/1.jpg", "fox/1.jpg"))
    assert rows.classes == ["cat", "dog", "fox"]
    make(tmp_path / val, *(f"{name}/1.jpg" for name in classes))
    with pytest.raises(ValueError, match=r"'fox' would have the label [13] .* and 2 in .*classes="):
        image.folder(f"{tmp_path}/{val}")
    assert image.folder(tmp_path / val, classes=[*rows.classes, "elk"])[-1][1] == 2
    assert image.folder(tmp_path / train) == rows


def test_siblings_that_agree_or_share_no_class_or_are_no_training_set_are_no_obstacle(tmp_path):
    make(tmp_path, "train/cat/1.jpg", "train/dog/1.jpg", "pretrained/ant/1.jpg", "pretrained/cat/1.jpg")
    assert image.folder(make(tmp_path / "val", "cat/1.jpg")).classes == ["cat"]
    assert image.folder(make(tmp_path / "novel", "elk/1.jpg")).classes == ["elk"]
