"""Photos to training batches: `python examples/demo.py [DIR]`.

Reads the images under DIR, or the photos that scikit-image ships, and writes a contact sheet of the first batch.
"""

import argparse
import sys
import time
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from flowline import pipe
from flowline_ops import DamagedFileError, FileTooLargeError, UnsupportedFileError, collate, image

SHIPPED_PHOTOS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "hubble_deep_field.jpg", "retina.jpg"),
    *("motorcycle_left.png", "ihc.png", "camera.png", "coins.png", "brick.png", "grass.png"),
)
# A small folder is read several times over, so that the rate means something.
LEAST_ROWS = 1920

normalize = image.normalize()
p = (
    pipe.input("path", "label")
    .map("path", "img", image.load(resize=256, crop=224))
    .window(("img", "label"), ("x", "y"), 32, 32, collate.stack())
    .map("x", "x", normalize)
    .output("x", "y")
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", nargs="?", type=Path, help="a folder of images, which may be in subfolders")
    parser.add_argument("--sheet", type=Path, default=Path("build/contact_sheet.png"), help="default: %(default)s")
    arguments = parser.parse_args()
    paths = (
        images_under(arguments.dir.expanduser())
        if arguments.dir
        else shipped_photos(arguments.sheet.parent / "demo_photos")
    )
    total = max(len(paths), min(LEAST_ROWS, 160 * len(paths)))
    rows = islice(cycle((path, label) for label, path in enumerate(paths)), total)
    print(f"{len(paths):,} images{', read over and over' if total > len(paths) else ''}, in batches of 32")

    first, done, start = None, 0, time.perf_counter()
    try:
        for x, y in p.stream(rows):
            first, done = first or (x, y), done + len(x)
            show_progress(done, total, time.perf_counter() - start)
    except (DamagedFileError, FileTooLargeError, UnsupportedFileError, OSError) as error:
        sys.exit(f"\n{error}")

    x, y = first
    print(f"Each batch: x is {x.dtype} {x.shape}, y is {y.dtype} {y.shape}")
    sheet = contact_sheet(x[: len(paths)], [paths[label].name for label in y])
    print("What the model would see:", image.save()(sheet, arguments.sheet))


def shipped_photos(folder: Path) -> list[Path]:
    """Most are shipped as PNG files, so save them as JPEG, which is what cameras and data sets use."""
    package = find_spec("skimage")
    if package is None:
        sys.exit("Give a folder of images, or install scikit-image for its photos: pip install scikit-image")
    decode, save = image.decode(), image.save()
    originals = (Path(package.origin).parent / "data" / name for name in SHIPPED_PHOTOS)
    return [Path(save(decode(path), folder / f"{path.stem}.jpg")) for path in originals]


def images_under(folder: Path) -> list[Path]:
    if not folder.is_dir():
        sys.exit(f"'{folder}' is not a folder.")
    named = (path for path in folder.rglob("*") if path.suffix.lower() in image.SUFFIXES and path.is_file())
    paths = sorted(path for path in named if not any(part[0] == "." for part in path.relative_to(folder).parts))
    return paths or sys.exit(f"There are no images under '{folder}'.")


def show_progress(done: int, total: int, seconds: float) -> None:
    line = f"[{'#' * (30 * done // total):<30}] {done:,}/{total:,} images, {done / seconds:,.0f} a second"
    if sys.stdout.isatty():
        print(f"\r{line}  ", end="\n" if done == total else "", flush=True)
    elif 4 * done // total > 4 * (done - 32) // total:  # A log gets a line for each quarter.
        print(line, flush=True)


def contact_sheet(x: np.ndarray, names: list[str]) -> Image.Image:
    """Undo the normalisation, so that the sheet shows the very batch that came out."""
    pixels = ((x.transpose(0, 2, 3, 1) * normalize.std + normalize.mean) * 255).round().clip(0, 255).astype(np.uint8)
    columns, width, height = min(len(x), 4 if len(x) <= 16 else 8), 232, 250
    sheet = Image.new("RGB", (columns * width + 8, -(-len(x) // columns) * height + 8), "white")
    for index, (photo, name) in enumerate(zip(pixels, names, strict=False)):
        left, top = 8 + index % columns * width, 8 + index // columns * height
        sheet.paste(Image.fromarray(photo), (left, top))
        ImageDraw.Draw(sheet).text((left, top + 227), " ".join(name.split())[:36], "black", font_size=12)
    return sheet


if __name__ == "__main__":
    main()
