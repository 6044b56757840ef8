"""A user's own data source takes part in a job through the methods of `IO`."""

import os
from pathlib import Path

import pytest

from flowline import Scenario, node, run
from flowline.io import IO, Text, data_node
from flowline.jobs import JobError


@data_node
class Notes(IO):
    """The texts of the files in a folder."""

    folder: str

    @property
    def place(self):
        return os.path.realpath(self.folder)

    def load(self):
        return [Path(file).read_text() for file in self.source_files()]

    def is_missing(self):
        return not os.path.isdir(self.folder)

    def source_files(self):
        return sorted(map(str, Path(self.place).iterdir()))

    def place_prefix(self):
        return self.place + os.sep

    def includes_place(self, place):
        return os.path.dirname(place) == self.place

    def in_scenario(self, name, folder):
        return Notes(self.folder.format(scenario=name))


def test_it_is_ordered_watched_and_placed_as_a_built_in_one():
    join = node("".join, inputs=Notes("{scenario}"), outputs=(out := Text("all.txt")), skippable=True, name="join")
    with pytest.raises(JobError, match="no data in"):
        run(join)
    scenario = Scenario("a", join, node(lambda: "1", outputs=Text("{scenario}/1.txt")))
    assert (scenario.submit()[out], scenario.submit().status["join"]) == ("1", "skipped")
    Text("a/2.txt").save("2")
    assert scenario.submit()[out] == "12"
    with pytest.raises(JobError, match="cycle"):
        run(node("".join, inputs=Notes("a"), outputs=Text("a/all.txt")))
