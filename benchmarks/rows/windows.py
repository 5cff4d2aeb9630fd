"""Shuffled batches of windows of a synthetic cube, on one core, from files in the page cache.

The peers deliver raw values. Ours comes through the trainer's feed from an empty cache, and also
checks each record, standardises it, and adds the normals and what came at two leads.
xbatcher also runs with each batch as one patch of neighbours at one time, which is no shuffle.
"""

from contextlib import closing
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
import webdataset
import xarray as xr
import xbatcher

import terratrain
from common import quick_cube
from harness import Contest, Result, timed
from terratrain.config.compose import compose
from terratrain.data.stream import CACHE_BYTES, Stream
from terratrain.models.build import build_task
from terratrain.training.backend import World
from terratrain.training.feed import Feed

BATCH = 64


def write_windows(cube, context, count, folder):
    """One window a record, which is what WebDataset's shuffle needs."""
    series = cube.to_dataarray().stack(cell=["lat", "lon"]).transpose("cell", "time", ...).values
    random, pattern = np.random.default_rng(0), str(folder / f"stock-{context}-%03d.tar")
    with webdataset.ShardWriter(pattern, maxcount=4096, verbose=0) as writer:
        for number in range(count):
            cell, start = random.integers([len(series), series.shape[1] - context])
            writer.write({"__key__": str(number), "npy": series[cell, start:][: context + 1]})
    return sorted(map(str, folder.glob(f"stock-{context}-*.tar")))


def stock_webdataset(tars):
    samples = webdataset.WebDataset(tars, shardshuffle=len(tars)).shuffle(1000).decode()
    for (windows,) in samples.to_tuple("npy").batched(BATCH):
        yield len(windows)


def xbatcher_on_zarr(store, context, patch_edge, count):
    """Each item is one chunk of the store, drawn at random: a window of each cell of a patch."""
    cube = xr.open_dataset(store, engine="zarr", chunks=None, consolidated=False)
    sizes = {"time": context + 1, "lat": patch_edge, "lon": patch_edge}
    items = xbatcher.BatchGenerator(cube, sizes)
    for number in np.random.default_rng(0).integers(len(items), size=count // patch_edge**2):
        item = items[int(number)]
        windows = np.stack([item[name].values for name in item], axis=-1)
        yield len(windows.reshape(context + 1, -1, len(item)).swapaxes(0, 1).copy())


def ours(task, shards, cache_bytes, count):
    with patch("terratrain.data.stream.CACHE_BYTES", cache_bytes):
        world = World(0, 1, torch.device("cpu"))
        with closing(Feed(Stream(task, shards, "train"), 0, BATCH, 1, world)) as feed:
            for step in range(count // BATCH):
                yield len(feed.batch(step)["weight"])


def measured(reader, *arguments):
    """The first batch is the start-up."""
    batches = reader(*arguments)
    with timed() as start_up:
        next(batches)
    with timed() as steady:
        count = sum(batches)
    return Result(steady, start_up, count)


def contests(folder, smoke):
    edge, years, count = (8, 8, 512) if smoke else (192, 44, 2**17)
    cube, source = quick_cube(edge, edge, years), folder / "cube.nc"
    cube.to_netcdf(source)
    shards = terratrain.prepare("vegetation", [f"data.source={source}"])
    corner = cube.isel(lat=slice(48), lon=slice(48))  # the peers' speed does not depend on size
    for context in (24, 96):
        task = build_task(compose("vegetation", {"model.context": str(context)}), shards.facts)
        tars, stores = write_windows(corner, context, count // 16, folder), {}
        for patch_edge in (1, 8):
            stores[patch_edge] = store = folder / f"{context}-{patch_edge}.zarr"
            part = corner.isel(lat=slice(6 * patch_edge), lon=slice(6 * patch_edge))
            chunks = {name: {"chunks": (context + 1, patch_edge, patch_edge)} for name in cube}
            part.to_zarr(store, encoding=chunks, consolidated=False)
        caches = {"terratrain": CACHE_BYTES, "terratrain, 10 x its cache": cube.nbytes // 10}
        by_xbatcher = partial(measured, xbatcher_on_zarr)
        yield Contest(
            f"windows of {context} steps",
            {k: partial(measured, ours, task, shards, size, count) for k, size in caches.items()},
            {
                "WebDataset": partial(measured, stock_webdataset, tars),
                "xbatcher": partial(by_xbatcher, stores[1], context, 1, 64),
            },
            beside={
                "xbatcher, a batch of neighbours": partial(by_xbatcher, stores[8], context, 8, 8192)
            },
            unit="windows",
            goal="10x, aim 25x",
            repeats=3,
        )
