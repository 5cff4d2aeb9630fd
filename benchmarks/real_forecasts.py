"""Default vegetation models on real data, in years after all that they were trained or chosen on.

    python benchmarks/real_forecasts.py FOLDER_OF_THE_VEGETATION_DATA

Each file is trained from scratch and, but for the first, from the first's model.
"""

import json
import sys
import time
from pathlib import Path

import terratrain
from common import temporary_home

CASES = {
    "ndvi_mohinora_16day.nc": ("[2000,2020]", [0]),
    "ndvi_spain_8day.nc": ("[2001,2019]", [0, 1, 2]),
    "ozflux_kndvi_monthly.nc": ("[2002,2018]", [0, 1, 2]),
}


def scored(source, period, seed, parent):
    settings = [f"data.source={source}", f"data.period={period}", f"seed={seed}"]
    started = time.monotonic()
    run = terratrain.train("vegetation", [*settings, f"init_from={parent or 'null'}"])
    figures = {"file": source.name, "seed": seed, "fine_tuned": bool(parent)}
    figures |= {
        "seconds": round(time.monotonic() - started),
        "parameters": run.metrics["parameters"],
    }
    table = terratrain.load(run.model_uri).evaluate(source).tables["scores"].set_index("lead")
    table["best_baseline"] = table.filter(like="rmse_").min(axis=1)
    columns = ["rmse", "best_baseline", "rmse_climatology", "crps", "coverage_80"]
    print(
        json.dumps(figures | table.loc[[1, 3, 6, 12], columns].round(4).to_dict("list")), flush=True
    )
    return run.run_id


if __name__ == "__main__":
    with temporary_home():
        pretrained = None
        for name, (period, seeds) in CASES.items():
            for seed in seeds:
                for parent in dict.fromkeys([None, pretrained]):
                    run_id = scored(Path(sys.argv[1], name), period, seed, parent)
            pretrained = pretrained or run_id
