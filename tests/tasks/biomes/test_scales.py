"""The sweep over levels and k."""

import numpy as np
import pytest
import xarray as xr

from helpers import carry_on
from terratrain.config.overrides import split
from terratrain.errors import UserError
from terratrain.launch.spec import create_run
from terratrain.tracking.run import Run
from terratrain_sweeps.biome_scales import BiomeScales
from terratrain_sweeps.consensus import consensus


def planned(source, *overrides):
    return BiomeScales.from_overrides("biome_scales", split([f"data.source={source}", *overrides]))


def test_members_that_split_or_merge_agree_and_a_moved_border_does_not():
    reference = np.array([1, 1, 1, 1, 5, 5, 5, 5, 9, 9])
    merged, parted = [0] * 4 + [1] * 6, [3, 3, 4, 4, 2, 2, 2, 2, 7, 7]
    moved = [1, 1, 1, 5, 5, 5, 5, 5, 9, 9]
    labels = np.array([reference, merged, parted, moved])
    winner, uncertainty = consensus(labels, reference, np.ones(10))
    assert winner.tolist() == reference.tolist()
    assert uncertainty.tolist() == [0, 0, 0, 0.25, 0, 0, 0, 0, 0, 0]
    outvoted, _ = consensus(np.array([reference, moved, moved]), reference, np.ones(10))
    assert outvoted.tolist() == moved


def test_the_grid_suits_the_data_and_gives_way_to_the_user(climate_file):
    def axes(*overrides):
        grid = planned(climate_file, *overrides).grid()
        return [list(dict.fromkeys(cell[key] for cell in grid)) for key in sorted(grid[0])]

    assert axes() == [[0, 1], [0, 2], [3, 4, 5], [None]]
    assert axes("data.time_level=1", "sweep.grid.model.k=[2,6]") == [[0, 1], [2, 6], [None]]
    with pytest.raises(UserError, match="two maps"):
        axes("data.time_level=0", "data.space_level=0", "model.k=3")
    with pytest.raises(UserError, match="one grid"):
        axes("sweep.grid.data.region=[[-120,30,-90,50],[-100,30,-70,50]]")


def test_the_consensus_is_in_the_biomes_of_the_most_typical_trial(climate_file):
    settings = ["data.variables=[tmax]", "data.time_level=0", "data.space_level=1"]
    sweep = planned(climate_file, *settings, "sweep.grid.model.k=[2,5,6]", "trainer.steps=30")
    runs = [
        carry_on(create_run(trial.spec | {"overrides": trial.overrides})) for trial in sweep.check()
    ]
    ranking = sweep.rank(runs)
    assert ranking[-1]["overrides"]["model.k"] == 2
    analysis = sweep.analyse(Run.create(sweep.spec()), runs)
    maps = xr.load_dataset(analysis.files["maps/consensus.nc"])
    assert len(maps["biome"].flag_values) == ranking[0]["overrides"]["model.k"]
    assert maps["biome"].notnull().equals(maps["uncertainty"].notnull())
    assert 0 < analysis.values["mean_uncertainty"] < maps["uncertainty"].max() < 1
    assert set(analysis.figures) == {"consensus", "similarity"} and "synthetic" in maps.attrs
