"""Windows a second on one core: our stream, and stock WebDataset with one window a record.

Both deliver shuffled batches of 96-step windows of the same synthetic cube, from warm files.
Ours also checks each record's checksum, standardises, and computes each value's normal.
"""

import json
import os
import statistics
import time

import numpy as np
import webdataset
import xarray as xr

import terratrain
from common import synthetic_cube, temporary_home
from terratrain.config.compose import compose
from terratrain.data import stream as stream_module
from terratrain.data.stream import Stream
from terratrain.models.build import build_task

CONTEXT, BATCH, WINDOWS, REPEATS = 96, 64, 65_536, 3


def write_windows(source, folder):
    cube = xr.load_dataset(source).to_dataarray().stack(cell=["lat", "lon"])
    series = cube.transpose("cell", "time", "variable").values
    random = np.random.default_rng(0)
    with webdataset.ShardWriter(str(folder / "stock-%03d.tar"), maxcount=8192, verbose=0) as writer:
        for number in range(WINDOWS):
            cell, start = random.integers([len(series), series.shape[1] - CONTEXT])
            writer.write({"__key__": str(number), "npy": series[cell, start:][: CONTEXT + 1]})
    return sorted(map(str, folder.glob("stock-*.tar")))


def stock(tars):
    samples = webdataset.WebDataset(tars, shardshuffle=len(tars)).shuffle(1000).decode()
    return sum(len(batch[0]) for batch in samples.to_tuple("npy").batched(BATCH))


def ours(task, shards, cache_bytes):
    """From an empty cache, so that reading and unpacking count."""
    stream_module.CACHE_BYTES = cache_bytes
    stream, lanes = Stream(task, shards, "train"), np.arange(BATCH)
    pages = np.arange(WINDOWS // BATCH).reshape(-1, 128)
    return sum(stream.shuffled(0, BATCH, steps, lanes)["weight"].size for steps in pages)


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with temporary_home() as folder:
        source = synthetic_cube(folder, "rows=96", "columns=96", "years=44")
        shards = terratrain.prepare("vegetation", [f"data.source={source}"])
        task = build_task(compose("vegetation", {"model.context": str(CONTEXT)}), shards.facts)
        tars, default_cache = write_windows(source, folder), stream_module.CACHE_BYTES
        readers = {
            "stock WebDataset": lambda: stock(tars),
            "terratrain": lambda: ours(task, shards, default_cache),
            "terratrain, data 10 times its cache": lambda: ours(task, shards, 30 * 2**20),
        }
        rates = {name: [] for name in readers}
        for _ in range(REPEATS):
            for name, read in readers.items():
                started = time.perf_counter()
                rates[name].append(read() / (time.perf_counter() - started))
    summary = {"median": statistics.median, "least": min, "most": max}
    print(json.dumps({n: {k: round(f(r)) for k, f in summary.items()} for n, r in rates.items()}))
