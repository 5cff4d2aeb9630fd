import pytest

from terratrain_tasks.storms.task import Storms


@pytest.fixture(scope="session")
def small_sevir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storms") / "sevir"
    Storms.synthesize(folder, ["events=500", "frames=9"])
    return folder
