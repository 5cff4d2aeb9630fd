"""A model as MLflow serves it."""

import base64
import threading
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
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
        try:
            with self.lock:
                return self._answer(model_input, (params or {}).get("horizon") or None)
        except UserError as error:  # the server passes on the message of no other kind of error
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _answer(self, table: pd.DataFrame, horizon: int | None) -> Any:
        if BARE in table:
            answers = [self._from_netcdf(file, horizon) for file in table[BARE]]
            return answers[0] if len(answers) == 1 else answers
        if NETCDF in table:
            return pd.DataFrame(
                {NETCDF: [self._from_netcdf(file, horizon) for file in table[NETCDF]]}
            )
        if table.empty:
            columns = ", ".join(self.model.task.input_columns())
            other_form = f", or a table with some of: {columns}" if columns else ""
            raise UserError(f"Send a NetCDF file in a column `{NETCDF}`{other_form}.")
        return as_table(self.model.predict(table, horizon))

    def _from_netcdf(self, content: bytes | str, horizon: int | None) -> bytes:
        # MLflow decodes base64 for some forms of request only. No NetCDF file starts like text,
        # and text must never be taken for a path on the server.
        if isinstance(content, str) or content[:4].isalnum():
            content = base64.b64decode(content)
        with self.model.task.open(bytes(content)) as dataset:
            return bytes(self.model.predict(dataset, horizon).to_netcdf(engine="netcdf4"))
