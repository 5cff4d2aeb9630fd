"""A model as MLflow serves it."""

import base64
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from mlflow.pyfunc import PythonModel

from terratrain.errors import UserError
from terratrain.models.folder import Model


class TerratrainModel(PythonModel):
    """Answers in the form it was asked: a dataset, NetCDF bytes, or a table.

    A table has either one `netcdf` column, a file a row (base64 over HTTP), or a `time` column,
    perhaps a `site` column, and a column for each variable.
    """

    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.model = Model(Path(context.artifacts["folder"]))

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        horizon = (params or {}).get("horizon") or None
        if isinstance(model_input, xr.Dataset):
            return self.model.predict(model_input, horizon)
        if isinstance(model_input, bytes):
            return self._from_netcdf(model_input, horizon)
        table = pd.DataFrame(model_input)
        if "netcdf" in table:
            files = (base64.b64decode(f) if isinstance(f, str) else f for f in table["netcdf"])
            return pd.DataFrame({"netcdf": [self._from_netcdf(file, horizon) for file in files]})
        if "time" not in table:
            raise UserError("Send NetCDF bytes, or a table with a `netcdf` or a `time` column.")
        index = [name for name in ("time", "site") if name in table]
        series = table.assign(time=pd.to_datetime(table["time"], format="ISO8601")).set_index(index)
        prediction = self.model.predict(series.to_xarray(), horizon)
        # A row stays a time at a site, so a dimension such as quantiles turns into columns.
        for dim in set(prediction.dims) - set(index):
            for name in [name for name in prediction if dim in prediction[name].dims]:
                columns = prediction[name].to_dataset(dim)
                prediction = prediction.assign({f"{name}_{k}": v for k, v in columns.items()})
            prediction = prediction.drop_dims([dim])
        return prediction.to_dataframe().reset_index()

    def _from_netcdf(self, content: bytes, horizon: int | None) -> bytes:
        with xr.open_dataset(content, engine="netcdf4", decode_coords="all") as dataset:
            return bytes(self.model.predict(dataset, horizon).to_netcdf(engine="netcdf4"))
