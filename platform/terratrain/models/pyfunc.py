"""A model as MLflow serves it."""

import base64
import threading
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel

from terratrain.data.write import as_table
from terratrain.errors import UserError
from terratrain.models.folder import Model
from terratrain.models.mlflow_files import BARE, NETCDF


class TerratrainModel(PythonModel):
    """Answers in the form it was asked: NetCDF bytes, a column of such files, or a plain table."""

    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.model = Model(Path(context.artifacts["folder"]))
        self.lock = threading.Lock()  # requests come in threads, which HDF5 cannot bear

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        horizon = (params or {}).get("horizon") or None
        with self.lock:
            if BARE in model_input:
                answers = [self._from_netcdf(file, horizon) for file in model_input[BARE]]
                return answers[0] if len(answers) == 1 else answers
            if NETCDF in model_input:
                answers = [self._from_netcdf(file, horizon) for file in model_input[NETCDF]]
                return pd.DataFrame({NETCDF: answers})
            if model_input.empty:
                columns = ", ".join(self.model.task.input_columns())
                table = f", or a table with some of: {columns}" if columns else ""
                raise UserError(f"Send a NetCDF file in a column `{NETCDF}`{table}.")
            return as_table(self.model.predict(model_input, horizon))

    def _from_netcdf(self, content: bytes | str, horizon: int | None) -> bytes:
        # Text is never taken for a path, or a client could read the server's files.
        content = base64.b64decode(content) if isinstance(content, str) else bytes(content)
        with self.model.task.open(content) as dataset:
            return bytes(self.model.predict(dataset, horizon).to_netcdf(engine="netcdf4"))
