import base64
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import terratrain
from helpers import trained
from terratrain import UserError
from terratrain.tracking.store import tracking_uri


def test_stock_mlflow_loads_a_registered_model_in_a_new_process(small, cube):
    run = trained("vegetation", *small)
    terratrain.register(run.run_id, "green")
    xr.load_dataset(cube).to_netcdf("input.nc")
    script = f"""
import mlflow, pathlib
mlflow.set_tracking_uri({tracking_uri()!r})
model = mlflow.pyfunc.load_model("models:/green@champion")
answer = model.predict(pathlib.Path("input.nc").read_bytes(), params={{"horizon": 5}})
pathlib.Path("output.nc").write_bytes(answer)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    xr.testing.assert_allclose(
        xr.load_dataset("output.nc"), terratrain.load(run.model_uri).predict(cube, 5)
    )


def test_the_model_folder_is_an_mlflow_model_that_takes_tables(small, cube):
    import mlflow
    from mlflow.pyfunc.scoring_server import invocations

    run, data = trained("vegetation", *small), xr.load_dataset(cube)
    assert not [file for file in run.model_folder.iterdir() if file.suffix in (".pkl", ".pt")]
    model = mlflow.pyfunc.load_model(run.model_uri)
    expected = terratrain.load(run.model_uri).predict(data, 12).ndvi

    sites = data.isel(lat=0, drop=True).rename(lon="site").to_dataframe().reset_index()
    table = model.predict(sites.astype({"time": str}), params={"horizon": 12})
    np.testing.assert_allclose(table.ndvi, expected.isel(lat=0).values.T.ravel(), atol=1e-6)
    assert (table["ndvi_quantile_0.1"] < table["ndvi_quantile_0.9"]).all()

    encoded = base64.b64encode(data.to_netcdf(engine="netcdf4")).decode()
    answer = model.predict(pd.DataFrame({"netcdf": [encoded]})).netcdf[0]
    np.testing.assert_array_equal(xr.load_dataset(answer).ndvi, expected)

    # Each way in which a client may spell a request, through the scoring server's own parser.
    def posted(**request):
        reply = invocations(json.dumps(request), "application/json", model, model.input_schema)
        return pd.DataFrame(json.loads(reply.response)["predictions"])

    rows = json.loads(sites.to_json(orient="records", date_format="iso"))
    for key in ("dataframe_records", "inputs", "instances"):
        np.testing.assert_allclose(posted(**{key: rows}).ndvi, table.ndvi, atol=1e-5)
        answer = base64.b64decode(posted(**{key: [{"netcdf": encoded}]}).netcdf[0])
        np.testing.assert_array_equal(xr.load_dataset(answer).ndvi, expected)
    reply = invocations(
        json.dumps({"inputs": [encoded]}), "application/json", model, model.input_schema
    )
    answer = base64.b64decode(json.loads(reply.response)["predictions"])
    np.testing.assert_array_equal(xr.load_dataset(answer).ndvi, expected)
    with pytest.raises(mlflow.MlflowException, match="in a column `netcdf`, or a table"):
        model.predict(pd.DataFrame({"file": [encoded]}))


def test_aliases_versions_and_mistakes():
    first, second = trained("line"), trained("line", "seed=1")
    terratrain.register(first.run_id[:6], "my line")
    assert terratrain.register(second.run_id, "my line", "trial")["version"] == "2"
    for suffix, run in {
        "@champion": first,
        "@trial": second,
        "/1": first,
        "/latest": second,
    }.items():
        assert terratrain.load(f"models:/my line{suffix}").run_id == run.run_id
    mistakes = {
        "models:/my lime@champion": "Did you mean 'my line'",
        "models:/my line@champ": "Did you mean 'champion'",
        "models:/my line/7": "not found",
        "abcdef123": "No run or sweep",
        "nowhere": "not a terratrain model",
    }
    for uri, message in mistakes.items():
        with pytest.raises(UserError, match=message):
            terratrain.load(uri)
    for name, alias in [("a/b", "champion"), ("fine", "latest")]:
        with pytest.raises(UserError, match="cannot be"):
            terratrain.register(first.run_id, name, alias)
    Path(first.model_uri, "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="damaged"):
        terratrain.load(first.model_uri)
