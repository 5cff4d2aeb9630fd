import numpy as np
import pytest

from helpers import cli, cli_json
from terratrain.tracking.run import Run


@pytest.mark.slow
def test_every_interval_is_scored_on_the_same_forecasts(simulated):
    settings = [f"data.source={simulated}", "model=gan", "model.width=2", "trainer.steps=2"]
    settings += ["sweep.intervals=[41,82]", "sweep.seeds=[0,1]", "data.horizon=164D"]
    sweep = cli_json("sweep", "dune_intervals", *settings)
    metrics = [trial["metrics"] for trial in sweep["trials"]]
    assert len(metrics) == 4 and len({m["val_loss"] for m in metrics}) == 4
    assert len({(m["horizon_days"], round(m["rmse_persistence"], 6)) for m in metrics}) == 1
    for point in sweep["analysis"]["curve"]:
        trials = [
            t for t in sweep["trials"] if t["config"]["model"]["interval"] == point["interval"]
        ]
        assert point["skill"] == pytest.approx(np.mean([t["metrics"]["skill"] for t in trials]))
    assert next(next(run for run in Run.all() if run.is_sweep).folder.rglob("intervals.png"))

    refused = cli("sweep", "dune_intervals", f"data.source={simulated}", code=2)
    assert "cannot supply 5 frames at an interval of 3 days" in refused.stderr
