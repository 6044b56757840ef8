import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from flowline_ops import image
from tests.image.helpers import pillow_recipe

pytestmark = pytest.mark.heavy


def test_resnet18_gives_the_same_top_class_as_with_its_own_preprocessing(samples):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "classify_photos.py"))
    paths = sorted(path for path in samples.glob("photos-*/*") if path.suffix != ".txt")
    assert len(paths) >= 17

    # timm's transform for this model: Pillow's bicubic resize to 235, a centre crop of 224, ImageNet's statistics.
    pixels = np.stack([pillow_recipe(path.read_bytes(), 235, 224, Image.Resampling.BICUBIC) for path in paths])
    batch = ((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(0, 3, 1, 2)
    model = example["ResNet18"]()
    model.setup()
    expected = model(batch.astype(np.float32))

    top = {path.name: scores.argmax() for path, scores in example["classify"].stream(paths)}
    assert list(top.values()) == expected.argmax(axis=1).tolist()
    # In ImageNet's numbering: espresso, and the cats.
    assert top["coffee.png"] == 967 and top["chelsea.png"] in range(281, 286)

    load = image.load(235, 224, interpolation="bicubic")
    assert np.abs(model(image.normalize()(np.stack([load(path) for path in paths]))) - expected).max() < 0.05
