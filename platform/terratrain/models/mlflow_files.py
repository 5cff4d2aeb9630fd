"""MLflow's models-from-code layout, written without MLflow, which a training node may lack."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

_ENTRY = """\
from mlflow.models import set_model

from terratrain.models.pyfunc import TerratrainModel

set_model(TerratrainModel())
"""

_HORIZON = {"name": "horizon", "type": "long", "default": 0, "shape": None}
NETCDF = "netcdf"
BARE = 0  # the column in which MLflow puts bytes that come without a name. It must be the first.


def _signature(table_columns: Sequence[str]) -> dict[str, str]:
    """MLflow drops the columns that it does not list, so it lists those of every form."""
    types: dict[Any, str] = {
        BARE: "binary",
        NETCDF: "binary",
        **dict.fromkeys(table_columns, "any"),
    }
    inputs = [{"name": name, "type": kind, "required": False} for name, kind in types.items()]
    parts = {
        "inputs": inputs,
        "outputs": [{"name": NETCDF, "type": "binary"}],
        "params": [_HORIZON],
    }
    return {name: json.dumps(schema) for name, schema in parts.items()}


def write_mlflow_files(
    folder: Path, versions: dict[str, str], table_columns: Sequence[str]
) -> None:
    packages = {k: v.partition("+")[0] for k, v in versions.items() if k not in ("python", "ray")}
    flavor = {
        "loader_module": "mlflow.pyfunc.model",
        "model_code_path": "mlflow_model.py",
        "artifacts": {"folder": {"path": ".", "uri": "."}},
        "python_version": versions["python"],
        "env": {"virtualenv": "python_env.yaml"},
    }
    model = {"flavors": {"python_function": flavor}, "signature": _signature(table_columns)}
    environment = {
        "python": versions["python"],
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    files = {
        "MLmodel": yaml.safe_dump(model),
        "mlflow_model.py": _ENTRY,
        "python_env.yaml": yaml.safe_dump(environment),
        "requirements.txt": "".join(f"{name}=={version}\n" for name, version in packages.items()),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
