"""Join a CSV, a workbook and a SQLite table, fit a model of daily sales, and compare two scenarios.

    python examples/compare_scenarios.py [FOLDER]

It makes up its data in FOLDER (by default build/sales). Run it twice: the second time, every node is skipped.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from flowline import Scenario, node
from flowline.io import CSV, JSON, SQL, Excel, Parquet, Pickle, Value

FOLDER = Path(sys.argv[1] if len(sys.argv) > 1 else "build/sales")
FEATURES = ["price", "floor_area", "temperature"]
FIRST_TEST_DAY = 45

sales = CSV(FOLDER / "sales.csv")
shops = Excel(FOLDER / "shops.xlsx", sheet="Shops")
weather = SQL(FOLDER / "weather.db", table="daily")
joined = Parquet(FOLDER / "joined.parquet")  # It has a path, so the scenarios share it.
penalty = Value(1.0, name="penalty")
model, metrics = Pickle(name="model"), JSON(name="metrics")  # These have none, so each scenario has its own.


@dataclass
class Ridge:
    means: np.ndarray
    scales: np.ndarray
    weights: np.ndarray
    intercept: float

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        return (table[FEATURES].to_numpy(float) - self.means) / self.scales @ self.weights + self.intercept


@node(inputs=[sales, shops, weather], outputs=joined, skippable=True)
def join(sales: pd.DataFrame, shops: pd.DataFrame, weather: pd.DataFrame) -> pd.DataFrame:
    return sales.merge(shops, on="shop", validate="m:1").merge(weather, on=["region", "day"], validate="m:1")


@node(inputs=[joined, penalty], outputs=model, skippable=True)
def fit(table: pd.DataFrame, penalty: float) -> Ridge:
    past = table[table["day"] < FIRST_TEST_DAY]
    x, y = past[FEATURES].to_numpy(float), past["units"].to_numpy(float)
    z = (x - x.mean(0)) / x.std(0)
    weights = np.linalg.solve(z.T @ z + penalty * np.eye(len(FEATURES)), z.T @ (y - y.mean()))
    return Ridge(x.mean(0), x.std(0), weights, y.mean())


@node(inputs=[joined, model], outputs=metrics, skippable=True)
def evaluate(table: pd.DataFrame, model: Ridge) -> dict:
    future = table[table["day"] >= FIRST_TEST_DAY]
    errors = model.predict(future) - future["units"].to_numpy(float)
    return {"rmse": np.sqrt(np.mean(errors**2)).round(2), "rows": len(future)}


def make_up_data() -> None:
    rng = np.random.default_rng(0)
    places = pd.DataFrame({"shop": range(8), "region": ["north", "south"] * 4, "floor_area": rng.integers(40, 200, 8)})
    days = pd.DataFrame({"region": ["north", "south"] * 60, "day": np.arange(120) // 2})
    days["temperature"] = rng.normal(18, 6, len(days)).round(1)
    table = places.merge(days, on="region")
    table["price"] = rng.uniform(2, 5, len(table)).round(2)
    units = 60 + table[FEATURES].to_numpy(float) @ [-9, 0.3, 1.5] + rng.normal(0, 3, len(table))
    shops.save(places)
    weather.save(days)
    sales.save(table[["shop", "day", "price"]].assign(units=units.round().astype(int)))


def main() -> None:
    if not sales.path.exists():
        make_up_data()
    root = FOLDER / ".flowline"
    for name, value in {"light": 1.0, "heavy": 500.0}.items():
        scenario = Scenario(name, join, fit, evaluate, root=root)
        scenario[penalty] = value
        print(f"{name}:\n{scenario.submit()}\n")
    print(pd.DataFrame(Scenario.compare(metrics, root=root)).T)


if __name__ == "__main__":
    main()
