"""The job whose store is in job-v1.sql. Users hold such stores, so neither file ever changes."""

from datetime import date

from flowline import node
from flowline.io import CSV, JSON, SQL, Excel, Parquet, Pickle, Text, Value

# A record goes by its node's places, and these are the same in every folder.
words, count = Text("memory://saved/words.txt"), JSON("memory://saved/count.json")
weights, login = Value({}, name="weights"), Value("", name="login")
WEIGHTS = {"since": date(2020, 1, 2), "of": {"a": (1, 2.5)}}


def stand_ins():
    return {
        CSV("in.csv"): CSV("other.csv", False, na=["-"], types={"a": int}, delimiter=";", exposed_type="records"),
        Excel("in.xlsx", "a"): SQL("shop.db", query="SELECT :n", params={"n": 1}),
        SQL("in.db", "t"): Parquet("{scenario}/t.parquet", exposed_type="polars"),
        JSON(name="report"): Text("out/report.txt", lines=True),
        Parquet("in.parquet"): Excel("book.xlsx", "b"),
    }


def count_words(text, weights):
    return len(text.split()) + len(weights)


def nodes():
    return [
        node(count_words, inputs=[words, weights], outputs=count, skippable=True),
        node(abs, inputs=count, outputs=Pickle(name="kept"), skippable=True),
    ]
