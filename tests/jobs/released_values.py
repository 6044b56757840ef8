"""Parameters of which released-values.sql holds the pickles, as the first release stored them."""

from flowline import EMPTY, STREAM, Array, pipe
from flowline.io import CSV, JSON, SQL, YAML, Bytes, JSONLines, NumPy, Pickle, Text
from flowline_ops import audio, collate, image


def spelled(word):
    yield from word


def scaled(numbers, rng):
    return [number * 10 + int(each.integers(1)) for number, each in zip(numbers, rng, strict=True)]


def with_every_verb():
    lengths = pipe.input("letters").map("letters", "n", len).output("n")
    words = pipe.input("t", word=str).filter(("t", "word"), ("t", "word"), "word", str.isalpha, on_error="skip")
    sizes = words.map("word", "letters", spelled).map("letters", {"n": int}, lengths)
    sizes = sizes.map("n", "n", scaled, random=True, batch_size=2, workers=2, retries=1)
    letters = words.flat_map("word", "letter", list).window_all("letter", "last", max, per="word")
    both = sizes.concat(letters).map(("last", "n"), "text", "{}{}".format)
    timed = both.time_window("text", "texts", "t", 2, 2, "".join, on_late="skip").shuffle("texts", "texts", 1)
    return timed.reduce("texts", "all", sorted, per=STREAM).output("all")


DOCUMENTS = [kind("memory://a") for kind in (Bytes, JSON, JSONLines, NumPy, Pickle, Text, YAML)]
EQUAL = {
    "nodes": [*DOCUMENTS, CSV("memory://a.csv", types={"a": int}), SQL("postgresql://localhost/shop", "t").rows()],
    "marks": [EMPTY, STREAM, Array("float32")],
}
OTHERS = {
    "operators": [image.resize(3), image.normalize(), image.random_resized_crop(2), collate.stack(), audio.decode()],
    "results": [pipe.input("a").map("a", "b", abs).output("b")(-1)],
    "every verb": with_every_verb(),
    "pipeline": pipe.input(a=int).map("a", "b", abs).window("b", "c", 2, 2, sum).output("c"),
}
