"""MLflow's models-from-code layout, written without MLflow, which a training node may lack."""

import json
from pathlib import Path

import yaml

_ENTRY = """\
from mlflow.models import set_model

from terratrain.models.pyfunc import TerratrainModel

set_model(TerratrainModel())
"""

_NETCDF = [{"name": "netcdf", "type": "binary", "required": True}]
_HORIZON = {"name": "horizon", "type": "long", "default": 0, "shape": None}
_SIGNATURE = {"inputs": _NETCDF, "outputs": _NETCDF, "params": [_HORIZON]}


def write_mlflow_files(folder: Path, versions: dict[str, str]) -> None:
    packages = {k: v.partition("+")[0] for k, v in versions.items() if k not in ("python", "ray")}
    flavor = {
        "loader_module": "mlflow.pyfunc.model",
        "model_code_path": "mlflow_model.py",
        "artifacts": {"folder": {"path": ".", "uri": "."}},
        "python_version": versions["python"],
        "env": {"virtualenv": "python_env.yaml"},
    }
    model = {
        "flavors": {"python_function": flavor},
        "signature": {part: json.dumps(schema) for part, schema in _SIGNATURE.items()},
        # Leaves the input's checks to the model, which also takes datasets and plain tables.
        "is_signature_from_type_hint": True,
    }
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
