"""Biomes of the conterminous United States: seeds, false calls, planted shifts and Koppen.

Usage: biomes_conus.py FOLDER [seeds] [script] [dealt] [planted] [koppen], where FOLDER holds
conus_monthly_1895-1997.nc and koppen_conus.nc.
"""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans

import terratrain
from biomes_script import coefficients
from common import temporary_home
from terratrain.data.prepare import prepare
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run, run_spec, settings_for
from terratrain.task import Task
from terratrain_tasks.biomes import koppen
from terratrain_tasks.biomes.matching import renumbering
from terratrain_tasks.biomes.task import Biomes

PERIODS = {"data.period": "[1950,1970]", "data.compare_period": "[1977,1997]"}
QUICK = {"model.scan": "null", "model.draws": "19"}  # neither bears on the test of a cell


def fitted(source, settings):
    """A run's maps. Its pictures, which take most of its time, are left out."""
    settings = settings_for("biomes", {"data.source": str(source)} | settings)
    run = create_run(run_spec(settings, shards := prepare(settings)))
    with patch.object(Biomes, "evaluate", Task.evaluate):
        launch(run, shards)
    return terratrain.load(run.model_uri).predict(source, fitted=True)


def share(cells, among):
    return round(float(cells.where(among).mean()), 4)


def show(**figures):
    print(json.dumps(figures), flush=True)


def seeds(source, folder):
    maps = [fitted(source, PERIODS | QUICK | {"seed": str(seed)}) for seed in range(5)]
    land = maps[0]["biome"].notnull()
    for name in ("biome", "compare_biome", "significant_shift"):
        pairs = itertools.combinations(maps, 2)
        show(map=name, least_agreement=min(share(a[name] == b[name], land) for a, b in pairs))


def script(source, folder):
    """The shifted share of the area by PyWavelets and scikit-learn, with 100 starts."""
    data, moved = xr.load_dataset(source), {}
    for name, k in {"pr": 3, "tmin": 4, "tmax": 4}.items():
        labels = []
        for years in (slice("1950", "1970"), slice("1977", "1997")):
            points, area = coefficients(data[name].sel(time=years), 0)
            labels.append(KMeans(k, n_init=100, random_state=0).fit_predict(points, None, area))
        moved[name] = renumbering(*labels, area)[labels[1]] != labels[0]
    moved["any"] = np.any(list(moved.values()), axis=0)
    show(**{name: round(np.average(cells, weights=area), 5) for name, cells in moved.items()})


def _dealt(source, seed):
    """The 42 years of both periods at random, under the same dates."""
    data = xr.open_dataset(source).sel(time=slice("1950", "1997")).load()
    steps = np.arange(data.sizes["time"]).reshape(-1, 12)
    used = np.r_[0:21, 27:48]
    steps[used] = steps[np.random.default_rng(seed).permutation(used)]
    return data.isel(time=steps.ravel()).assign_coords(time=data["time"]).drop_encoding()


def dealt(source, folder):
    shifted, significant = [], []
    for seed in range(20):
        _dealt(source, seed).to_netcdf(path := folder / f"dealt-{seed}.nc")
        maps = fitted(path, PERIODS | QUICK)
        land = maps["biome"].notnull()
        shifted.append(share(maps["shift"], land))
        significant.append(share(maps["significant_change"], land))  # it holds both kinds of shift
    show(shifted=[min(shifted), max(shifted)], significant=significant)


def planted(source, folder):
    """In the later years, a box gets another climate. The rest is dealt, and so has no shift."""
    plants = {
        "plains 5 degrees warmer": ((38, 46), (-104, -94), 5, 1),
        "plains 2 degrees warmer": ((38, 46), (-104, -94), 2, 1),
        "south-east 5 degrees warmer": ((29, 35), (-92, -82), 5, 1),
        "south-east 6 degrees cooler": ((31, 37), (-92, -82), -6, 1),
        "south-east with 30% of its rain": ((31, 37), (-92, -82), 0, 0.3),
        "west with 4 times its rain, 6 degrees warmer": ((37, 44), (-118, -108), 6, 4),
    }
    for seed, (name, (lats, lons, warming, rain)) in enumerate(plants.items()):
        data = _dealt(source, 100 + seed)
        box = (data["lat"] > lats[0]) & (data["lat"] < lats[1])
        box = box & (data["lon"] > lons[0]) & (data["lon"] < lons[1])
        later = (box & (data["time"].dt.year >= 1977)).transpose(*data["pr"].dims).to_numpy()
        data["pr"].values[later] *= rain
        for temperature in ("tmin", "tmax"):
            data[temperature].values[later] += warming
        data.to_netcdf(path := folder / f"planted-{seed}.nc")
        maps = fitted(path, PERIODS | QUICK)
        inside, outside = (part & maps["biome"].notnull() for part in (box, ~box))
        found = {key: maps[key] for key in maps if key.startswith("significant")}
        show(plant=name, **{k: [share(v, inside), share(v, outside)] for k, v in found.items()})


def koppen_map(source, folder):
    """Against the published map, under our rules and with the other border of C and D."""
    given = xr.load_dataset(source.with_name("koppen_conus.nc"))["koppen"]
    land, names = given.notnull().to_numpy(), np.array(["", *given.flag_meanings.split()])
    assert given.flag_values.tolist() == list(range(1, len(names)))
    published = names[given.fillna(0).astype(int)]
    around = sliding_window_view(np.pad(published, 1), (3, 3))[land].reshape(-1, 9)
    theirs, west = published[land], np.broadcast_to(given["lon"] < -104, land.shape)[land]
    for first, last in ((1950, 1970), (1977, 1997)):
        data = xr.load_dataset(source).sel(time=slice(str(first), str(last)))
        normals = data.groupby("time.month").mean().transpose(..., "month")
        climate = ((normals["tmin"] + normals["tmax"]) / 2).values[land], normals["pr"].values[land]
        maps = fitted(source, {"data.period": f"[{first},{last}]", "model.scan": "null"})
        for rules, codes in {
            "ours": maps["koppen"].to_numpy()[land].astype(int),
            "D below -3": koppen.classify(*climate, cold=-3),
        }.items():
            ours = np.array(koppen.CLASSES)[codes - 1]
            same = ours == theirs
            show(
                period=[first, last],
                rules=rules,
                all_west_east=[round(part.mean(), 3) for part in (same, same[west], same[~west])],
                or_a_neighbour=round((around == ours[:, None]).any(axis=1).mean(), 3),
                commonest=Counter(ours[~same] + " for " + theirs[~same]).most_common(4),
            )


if __name__ == "__main__":
    parts = {one.__name__: one for one in (seeds, script, dealt, planted)} | {"koppen": koppen_map}
    with temporary_home() as home:
        for part in sys.argv[2:] or parts:
            parts[part](Path(sys.argv[1], "conus_monthly_1895-1997.nc").absolute(), home)
