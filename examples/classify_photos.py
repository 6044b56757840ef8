"""Classify photos with a pretrained ResNet-18: `python examples/classify_photos.py photo.jpg ...`

Needs torch, safetensors and huggingface_hub. The model, timm/resnet18.a1_in1k, is downloaded on first use.
Prints each photo's ImageNet class number and probability.
"""

import argparse
import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

from flowline import Operator, pipe
from flowline_ops import collate, image

MODEL = "timm/resnet18.a1_in1k"


class ResNet18(Operator):
    """A batch of images → the probability of each class. With timm installed, `timm.create_model` does the same."""

    def setup(self):
        self.weights = load_file(hf_hub_download(MODEL, "model.safetensors"))

    @torch.inference_mode()
    def __call__(self, batch):
        x = self.convolve(torch.from_numpy(batch), "conv1", "bn1", stride=2).relu()
        x = functional.max_pool2d(x, 3, stride=2, padding=1)
        for block in (f"layer{stage}.{index}." for stage in (1, 2, 3, 4) for index in (0, 1)):
            stride = 2 if block + "downsample.0.weight" in self.weights else 1
            skip = x if stride == 1 else self.convolve(x, block + "downsample.0", block + "downsample.1", stride)
            x = self.convolve(x, block + "conv1", block + "bn1", stride).relu()
            x = (self.convolve(x, block + "conv2", block + "bn2") + skip).relu()
        return functional.linear(x.mean((2, 3)), self.weights["fc.weight"], self.weights["fc.bias"]).softmax(1).numpy()

    def convolve(self, x, conv, norm, stride=1):
        kernel = self.weights[f"{conv}.weight"]
        statistics = (self.weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)


# The model's configuration says how its images are prepared. Without exact=True, load is faster, but differs
# by rounding, which is enough to swap two classes that are nearly tied.
recipe = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())["pretrained_cfg"]
side = recipe["input_size"][-1]
load = image.load(resize=int(side / recipe["crop_pct"]), crop=side, interpolation=recipe["interpolation"], exact=True)

classify = (
    pipe.input("path")
    .map("path", "img", load)
    .window(("path", "img"), ("paths", "x"), 32, 32, collate.stack())
    .map("x", "x", image.normalize(recipe["mean"], recipe["std"]))
    .map("x", "batch_scores", ResNet18())
    .flat_map(("paths", "batch_scores"), ("photo", "scores"), zip)
    .output("photo", "scores")
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="image files")
    for path, scores in classify.stream(parser.parse_args().paths):
        print(f"{path}: class {scores.argmax()} ({scores.max():.0%})")
