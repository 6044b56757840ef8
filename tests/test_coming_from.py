"""The programs in docs/from-dataloader.md that need torch."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy


def program(containing):
    page = (Path(__file__).parents[1] / "docs" / "from-dataloader.md").read_text()
    [found] = [code for code in re.findall(r"```py\n(.*?)```", page, re.DOTALL) if containing in code]
    return found


def test_the_dataloader_program_gives_the_batches_that_its_port_shows(tmp_path):
    (script := tmp_path / "before.py").write_text(program("class Tones"))
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert printed == "[((4, 100), 4), ((4, 100), 4)]\n"


def test_a_kept_dataset_gives_each_row_once_with_draws_that_repeat_by_epoch():
    import torch

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return torch.rand(()), index

    def two_epochs():
        names = {"dataset": Noisy()}
        exec(program("def load"), names)
        with names["p"]:
            return [
                [row for x, y in names["batches"] for row in zip(y.tolist(), x.tolist(), strict=True)] for _ in "12"
            ]

    first, second = two_epochs()
    assert sorted(index for index, _ in first) == list(range(10))
    assert len({draw for _, draw in first + second}) == 20
    assert two_epochs() == [first, second]
