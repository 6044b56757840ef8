"""Compiling the kernels stays out of the user's way, and no kernel reaches outside its arrays."""

import os
import subprocess
import sys

import pytest

FLIP = """
import numpy as np
from flowline_ops import image

print(image.random_flip(1)(np.arange(6, dtype=np.uint8).reshape(1, 2, 3)).tolist())
"""

# Each step leaves in `setup` whatever there is to compile, so that no row's timeout has to cover it.
PREPARED = """
import numpy as np
from flowline_ops import image
from flowline_ops.image import _jit

pixels = np.zeros((900, 900, 3), np.uint8)
operator, argument = eval({!r})
operator.setup()
_jit._compile = None
for seed in range(100):
    operator(argument, **dict(rng=np.random.default_rng(seed)) if getattr(operator, "random", False) else dict())
"""


def python(*arguments, **variables):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_a_kernel_runs_where_nothing_can_be_cached_and_where_the_cache_is_damaged(tmp_path):
    expected = python("-c", FLIP, NUMBA_CACHE_DIR=str(tmp_path))
    assert expected == "[[[3, 4, 5], [0, 1, 2]]]\n"
    [code] = tmp_path.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert python("-c", FLIP, NUMBA_CACHE_DIR=str(tmp_path)) == expected
    nowhere = {"NUMBA_CACHE_DIR": str(code / "folder"), "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert python("-c", FLIP, **nowhere) == expected


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case",
    [
        "image.load(64, 56), image.encode('jpeg')(pixels)",
        "image.resize(9), pixels",
        "image.random_resized_crop(9), pixels",
        "image.together(image.random_flip(), image.random_affine(9), kinds=('image',)), pixels[:9]",
        "image.color_jitter(0.1, 0.1, 0.1, 0.1), pixels[:9]",
        "image.random_grayscale(), pixels[:9]",
        "image.gaussian_blur(3), pixels[:9]",
        "image.rand_augment(), pixels[:9]",
        "image.normalize(), pixels[:9]",
        "image.normalize(dtype='float16'), pixels[:9]",
    ],
)
def test_setup_leaves_nothing_for_the_first_row_to_compile(case):
    python("-c", PREPARED.format(case))


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_image_tests_pass_with_every_index_checked(tmp_path):
    files = [
        os.path.join(os.path.dirname(__file__), f"test_{name}.py")
        for name in ("load", "jpeg_crop", "shaping", "random", "recipes", "normalize", "decode")
    ]
    python("-m", "pytest", "-qx", *files, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
