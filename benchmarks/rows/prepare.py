"""`prepare` on one core, into an empty home, beside reading the same synthetic cube once."""

from functools import partial

import xarray as xr

import terratrain
from common import quick_cube, temporary_home
from harness import Contest, Result, command, python, timed

READ = "import sys, xarray; xarray.load_dataset(sys.argv[1])"


def settings(source):
    return [f"data.source={source}", "cluster.cpus=1"]


def prepared(source):
    with temporary_home(), timed() as cost:
        terratrain.prepare("vegetation", settings(source))
    return Result(cost)


def read(source):
    with timed() as cost:
        xr.load_dataset(source)
    return Result(cost)


def by_command(source):
    with temporary_home():
        return Result(command("prepare", "vegetation", *settings(source)).cost)


def contests(folder, smoke):
    cube = quick_cube(8, 8, 8) if smoke else quick_cube(192, 192, 44)
    chunks = (cube.sizes["time"] // 4, *(min(cube.sizes["lat"], 48),) * 2)
    packed = {"zlib": True, "complevel": 1, "chunksizes": chunks}
    layouts = {
        "cube.zarr": partial(cube.to_zarr, encoding={name: {"chunks": chunks} for name in cube}),
        "zlib.nc": partial(cube.to_netcdf, encoding=dict.fromkeys(cube, packed)),
        "uncompressed.nc": cube.to_netcdf,
    }
    for name, write in layouts.items():
        write(source := folder / name)
        prepared(source)  # so that nothing is left to import or compile
        ours, peer = partial(prepared, source), partial(read, source)
        yield Contest(
            f"prepare {name}", {"terratrain": ours}, {"xarray": peer}, "cubes", "0.5x, aim 0.83x", 3
        )
    source = folder / "cube.zarr"
    yield Contest(
        "prepare cube.zarr, whole process",
        {"terratrain": partial(by_command, source)},
        {"xarray": lambda: Result(python("-c", READ, source).cost)},
        unit="cubes",
        repeats=3,
    )
