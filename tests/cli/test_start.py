import subprocess
import sys

import pytest

from terratrain.environment import hidden
from terratrain.plugins import installed, settings_class, task_class

LOADED = """
import sys
from terratrain.cli.main import main
try:
    main()
finally:
    print(*(name for name in ("torch", "xarray", "hydra", "mlflow", "ray") if name in sys.modules))
"""


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ("--help", "Usage"),
        ("tasks", "Forecast any variable"),
        ("train vegetation model.wdith=8", "Did you mean 'model.width'?"),
        ("prepare square trainer.stpes=8", "Did you mean 'trainer.steps'?"),
    ],
)
def test_help_lists_and_typos_wait_for_no_large_library(arguments, answer):
    command = [sys.executable, "-c", LOADED, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert answer in done.stdout + done.stderr
    assert done.stdout.splitlines()[-1] == ""


def test_each_schema_is_its_tasks():
    assert installed("schema")
    for task in installed("schema"):
        assert settings_class(task) is task_class(task).Settings


def test_a_hidden_package_can_be_imported_afterwards(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with hidden("colorsys"), pytest.raises(ImportError):
        __import__("colorsys")
    module = __import__("colorsys")
    with hidden("colorsys"):
        assert __import__("colorsys") is module
