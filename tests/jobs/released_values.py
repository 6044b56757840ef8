"""Parameters of which released-values.sql holds the pickles, as the first release stored them."""

from flowline import EMPTY, Array, pipe
from flowline.io import CSV, JSON, SQL, YAML, Bytes, JSONLines, NumPy, Pickle, Text
from flowline_ops import audio, collate, image

DOCUMENTS = [kind("memory://a") for kind in (Bytes, JSON, JSONLines, NumPy, Pickle, Text, YAML)]
EQUAL = {
    "nodes": [*DOCUMENTS, CSV("memory://a.csv", types={"a": int}), SQL("postgresql://localhost/shop", "t").rows()],
    "marks": [EMPTY, Array("float32")],
}
OTHERS = {
    "operators": [image.resize(3), image.normalize(), image.random_resized_crop(2), collate.stack(), audio.decode()],
    "results": [pipe.input("a").map("a", "b", abs).output("b")(-1)],
    "pipeline": pipe.input(a=int).map("a", "b", abs).window("b", "c", 2, 2, sum).output("c"),
}
