"""One sweep on the team server: who gets in, what a browser shows, and what is served."""

import os
import re
import secrets
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest
import requests
import xarray as xr

import terratrain
from cluster import services
from helpers import cli, start, trained

pytestmark = pytest.mark.cluster

HOSTILE = "it's <img src=x> $(id) **a**\n# [b](c)"
CHAMPION = "models:/greenness@champion"


@pytest.fixture(scope="module")
def stores():
    with services.postgres("127.0.0.1") as database, services.s3("127.0.0.1") as storage:
        yield database | storage


@pytest.fixture(scope="module")
def login(stores):
    """Clients get MLflow's variables alone: artifacts need no S3 keys."""
    with services.mlflow("127.0.0.1", stores) as variables, patch.dict(os.environ, variables):
        yield variables


@pytest.fixture(scope="module")
def sweep(login, cube, tmp_path_factory):
    """Trained in one home, and registered from another."""
    settings = ["sweep.sizes=[2k,5k,12k]", "sweep.budgets=3", "trainer.steps=40"]
    settings += [f"data.source={cube}", "trainer.batch_size=16", f"name={HOSTILE}"]
    with patch.dict(os.environ, TERRATRAIN_HOME=str(tmp_path_factory.mktemp("trainer"))):
        result = terratrain.sweep("gpt_scaling", settings)
    with patch.dict(os.environ, TERRATRAIN_HOME=str(tmp_path_factory.mktemp("registrar"))):
        assert terratrain.register(result.sweep_id, "greenness")["run_id"] == result.best.run_id
    return result


def test_the_servers_refuse_a_client_with_no_credentials(login, stores, monkeypatch):
    server = login["MLFLOW_TRACKING_URI"]
    for path in (
        "",
        "api/2.0/mlflow/registered-models/search",
        "api/2.0/mlflow-artifacts/artifacts",
    ):
        for wrong in (None, ("admin", "password1234")):
            assert requests.get(f"{server}/{path}", auth=wrong).status_code == 401
    assert requests.get(f"{stores['AWS_ENDPOINT_URL']}/mlflow").status_code == 403

    run = trained("line")
    with monkeypatch.context() as anonymous:
        anonymous.delenv("MLFLOW_TRACKING_USERNAME")
        anonymous.delenv("MLFLOW_TRACKING_PASSWORD")
        for command in (["sync"], ["register", run.run_id, "--name", "line"]):
            assert "Set MLFLOW_TRACKING_USERNAME" in cli(*command, code=2).stderr
    assert terratrain.sync() == 1


def test_a_members_password_is_in_nothing_that_was_written(login, stores, home, monkeypatch):
    """The member's login is inside the URI, and adds to the admin's experiment and model."""
    terratrain.register(trained("line", "trainer.steps=1").run_id, "shared")
    secret, server = secrets.token_hex(8), login["MLFLOW_TRACKING_URI"]
    member = {"username": "ada", "password": f"{secret}/#@?:"}
    admin = (login["MLFLOW_TRACKING_USERNAME"], login["MLFLOW_TRACKING_PASSWORD"])
    requests.post(
        f"{server}/api/2.0/mlflow/users/create", json=member, auth=admin
    ).raise_for_status()
    monkeypatch.delenv("MLFLOW_TRACKING_USERNAME")
    monkeypatch.delenv("MLFLOW_TRACKING_PASSWORD")
    uri = server.replace("://", f"://ada:{member['password']}@")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", re.sub(r"\d+$", "9", uri))
    unsent = terratrain.train("line", [f"tags.server={uri}"])
    assert "127.0.0.1:9" in Path(unsent.folder, "forwarder.log").read_text()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert terratrain.register(unsent.run_id, "shared")["promoted"]
    assert terratrain.load("models:/shared@champion").run_id == unsent.run_id
    assert terratrain.rollback("shared")["version"] == "1"

    from s3fs import S3FileSystem

    with patch.dict(os.environ, stores):
        artifacts = S3FileSystem().cat("mlflow", recursive=True, on_error="omit")
        database = subprocess.check_output(["pg_dump", "mlflow"])
    assert any(name.endswith("MODEL_CARD.md") for name in artifacts)
    assert unsent.run_id.encode() in database
    files = [file.read_bytes() for file in home.rglob("*") if file.is_file()]
    written = b"".join([database, *artifacts.values(), *files])
    assert not [one for one in (secret, *services.SECRETS.values()) if one.encode() in written]


def test_the_served_champion_gives_the_numbers_of_a_loaded_one(sweep, login, data):
    expected = terratrain.load(CHAMPION).predict(data, horizon=5)
    with services.served(CHAMPION, login) as url:
        xr.testing.assert_allclose(services.ask(url, data, horizon=5), expected)


@pytest.fixture
def page(login, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    user = {key: login[f"MLFLOW_TRACKING_{key.upper()}"] for key in ("username", "password")}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        page = browser.new_page(
            base_url=login["MLFLOW_TRACKING_URI"],
            http_credentials=user,
            viewport={"width": 1500, "height": 950},
        )
        page.set_default_timeout(120_000)
        yield page
        page.screenshot(path=tmp_path / "last.png")


def test_a_browser_opens_the_sweep_compares_trials_sees_the_law_and_finds_the_champion(sweep, page):
    from playwright.sync_api import expect

    def link(name):
        return page.get_by_role("link", name=name, exact=True).first

    page.goto("/#/experiments")
    page.get_by_role("button", name="Model training", exact=True).click()
    page.get_by_role("button", name="Close", exact=True).click()  # the assistant's panel
    link("vegetation").click()
    runs = re.sub(r"(experiments/\d+).*", r"\1/runs", page.url)
    page.goto(runs)
    name = " ".join(HOSTILE.split())
    page.get_by_role("gridcell").filter(has=link(name)).get_by_role("button").click()
    first, second = (trial.name for trial in sweep.trials[:2])
    for trial in (first, second):
        page.get_by_role("row").filter(has=link(trial)).get_by_role("checkbox").first.check()
    page.screenshot(path="runs.png")
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
    for text in (first, second, "trainer.steps", "loss"):
        expect(page.get_by_text(text, exact=True).first).to_be_attached()
    page.screenshot(path="compare.png")

    page.goto(runs)
    link(name).click()
    expect(page.get_by_text(f"Best: {sweep.best.name}")).to_be_visible()
    page.screenshot(path="sweep.png")
    page.goto(f"/{link('law.png').get_attribute('href')}")
    page.wait_for_function("[...document.images].some(image => image.naturalWidth > 600)")
    page.screenshot(path="law.png")
    for entry in ("reports", "law.html"):
        page.get_by_text(entry, exact=True).click()
    expect(page.frame_locator("iframe").get_by_role("heading", level=1)).to_contain_text(name)

    page.goto("/#/models")
    page.get_by_role("button", name="Try it now").click()
    row = page.get_by_role("row").filter(has=link("greenness"))
    expect(row).to_contain_text("champion")
    row.get_by_role("link", name="Version 1").first.click()
    expect(page.get_by_role("heading", name="A vegetation model")).to_be_visible()
    page.screenshot(path="champion.png")
    link(sweep.best.name).click()
    expect(page.get_by_text("cube.zarr (synthetic)").first).to_be_visible()
    page.screenshot(path="trial.png")
    page.get_by_role("tab", name="System metrics").click()
    expect(page.get_by_text("cpu_utilization_percentage").first).to_be_visible()


def test_the_ui_on_a_login_node_refuses_other_users(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    ui = start("ui")
    try:
        health = ui.stdout.readline().split()[3].partition("#")[0] + "health"
        fetch = ["/usr/bin/python3", "-Ic", f"import urllib.request as r; r.urlopen('{health}')"]
        assert subprocess.run(fetch).returncode == 0
        refused = subprocess.run(fetch, user="nobody", cwd="/", capture_output=True, text=True)
        assert "403" in refused.stderr
    finally:
        ui.terminate()
    assert ui.wait() == 0
