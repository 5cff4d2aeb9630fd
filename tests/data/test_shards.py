import inspect
import io
import json
import shutil
import tarfile
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import webdataset
import xarray as xr

import terratrain
from helpers import carry_on, leftovers, new_run, same_weights, start, trained, wait_until
from terratrain import RunError, UserError
from terratrain.config.compose import restore
from terratrain.data.code import code_of
from terratrain.data.records import Record
from terratrain.data.shards import Shards, write_shards
from terratrain.data.tar import read_record
from terratrain.launch.spec import shards_to_resume


def test_stock_webdataset_reads_every_cell(cube, monkeypatch):
    monkeypatch.setattr("terratrain.data.shards.SHARD_BYTES", 40_000)
    shards = terratrain.prepare("vegetation", [f"data.source={cube}", "data.variables=[ndvi]"])
    tars = sorted(map(str, Path(shards.location).glob("*.tar")))
    assert len(tars) > 2
    data, cells = xr.load_dataset(cube), 0
    for sample in webdataset.WebDataset(tars, shardshuffle=False).decode():
        assert "." not in sample["__key__"]
        for (lat, lon), values in zip(sample["position.npy"], sample["values.npy"], strict=True):
            np.testing.assert_array_equal(values[:, 0], data.ndvi.sel(lat=lat, lon=lon))
            cells += 1
    assert cells == 6 * 8


def test_shards_are_cached_until_the_source_or_the_settings_change(cube):
    shutil.copytree(cube, "cube.zarr")
    first = terratrain.prepare("vegetation", ["data.source=cube.zarr"])
    written = Path(first.location, "manifest.json").stat().st_mtime_ns
    again = terratrain.prepare("vegetation", ["data.source=cube.zarr", "seed=4", "model.width=8"])
    assert Path(again.location, "manifest.json").stat().st_mtime_ns == written
    period = terratrain.prepare("vegetation", ["data.source=cube.zarr", "data.period=[2005,2011]"])
    assert period.fingerprint != first.fingerprint
    (xr.load_dataset(cube)[["ndvi"]] * 2).to_zarr("cube.zarr", mode="a")
    assert (
        terratrain.prepare("vegetation", ["data.source=cube.zarr"]).fingerprint != first.fingerprint
    )


def damage(tar, how):
    with tarfile.open(tar) as archive:
        member = archive.getmembers()[2]
    content = bytearray(tar.read_bytes())
    if how == "altered":
        content[member.offset_data + member.size - 1] ^= 1
    elif how == "altered header":
        content[member.offset + 3] ^= 1
    else:
        del content[member.offset if how == "cut at a header" else member.offset_data + 130 :]
    tar.write_bytes(content)


@pytest.mark.parametrize("how", ["altered", "altered header", "cut at a header", "cut in data"])
def test_a_damaged_shard_is_named_and_then_rebuilt(how):
    run = carry_on(new_run("line", "trainer.steps=40", "trainer.checkpoint_every=1"), stop_at=3)
    damage(Path(run.spec["shards"], "00001-0000.tar"), how)
    with pytest.raises(RunError, match=r"00001-0000\.tar is missing or damaged"):
        carry_on(run)
    shards_to_resume(run, restore(run.config))
    assert same_weights(carry_on(run), trained("line", "trainer.steps=40"))


def test_a_users_own_copy_of_shards_is_never_deleted():
    shutil.copytree(terratrain.prepare("line").location, "mine")
    damage(Path("mine/00001-0000.tar"), "altered")
    with pytest.raises(RunError, match="Copy it there again"):
        trained("line", "data.shards=mine")
    assert Path("mine/00001-0000.tar").exists()


@contextmanager
def flaky_server(folder):
    """Serves byte ranges on loopback, and fails every third request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            content = Path(folder, self.path.lstrip("/")).read_bytes()
            if span := self.headers.get("Range"):
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                content = content[first : last + 1]
            self.send_response(503 if len(requests) % 3 == 1 else 206 if span else 200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_shards_stream_from_a_flaky_url_whose_password_is_never_written(home):
    with flaky_server(terratrain.prepare("line").location) as (address, requests):
        result = terratrain.train(
            "line", [f"data.shards=http://me:hunter2@{address}", "trainer.precision=fp32"]
        )
    assert len(requests) > 12
    assert result.metrics["val_loss"] == trained("line").metrics["val_loss"]
    assert not [
        file for file in home.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]


def test_a_remote_record_is_fetched_once_and_again_only_if_its_copy_is_damaged(home, monkeypatch):
    monkeypatch.setattr("terratrain.data.shards.SPARE_DISK_BYTES", 0)
    local = terratrain.prepare("line")
    with flaky_server(local.location) as (address, requests):

        def fetches(number):
            shards, before = Shards(f"http://{address}"), len(requests)
            np.testing.assert_equal(shards.read(number), local.read(number))
            return len(requests) - before

        assert fetches(1) and fetches(0) and not fetches(1) and not fetches(0)
        (copy,) = home.glob("downloads/*.tar")
        copy.write_bytes(copy.read_bytes()[:700])
        assert fetches(0) and not fetches(0)
        monkeypatch.setattr("terratrain.data.shards.SPARE_DISK_BYTES", 2**60)
        assert fetches(1) and fetches(1)


def test_any_array_comes_back_from_our_reader_and_from_tarfile(tmp_path):
    random = np.random.default_rng(0)
    block = random.normal(size=(3, 4, 5))
    arrays = {
        "turned": block.T,
        "strided": block[:, ::2].astype(">f4"),
        "whole blocks": random.integers(255, size=1024 - 128).astype("u1"),
        "größe.1": np.array("straße"),
        "none": np.zeros((0, 3), bool),
        "dates": np.array(["2001-02-03"], "M8[D]"),
    }
    (entry,) = write_shards([Record(arrays)], tmp_path, "a")
    content = (tmp_path / entry["shard"]).read_bytes()[: entry["bytes"]]
    with tarfile.open(tmp_path / entry["shard"], encoding="utf-8") as archive:
        stock = [np.load(io.BytesIO(archive.extractfile(member).read())) for member in archive]
    ours = read_record(content, entry["crc32"])
    for (name, array), other in zip(arrays.items(), stock, strict=True):
        np.testing.assert_array_equal(ours[name], array, strict=True)
        np.testing.assert_array_equal(other, array, strict=True)
        assert ours[name].flags.writeable
    assert not any(
        read_record(content[:end], entry["crc32"]) for end in random.integers(4000, size=50)
    )


def test_the_cache_key_holds_what_the_pieces_import_and_nothing_else(tmp_path, monkeypatch):
    files = {
        "own/__init__.py": "",
        "own/deep/__init__.py": "",
        "own/deep/data.py": "from . import drift\nimport json\ndef f(): from ..ground import LEVEL",
        "own/deep/drift.py": "from own.wind import SPEED",
        "own/ground.py": "LEVEL = 1",
        "own/wind.py": "SPEED = 1",
        "own/plots.py": "COLOUR = 1",
        "lone.py": "import beside",
        "beside.py": "SIZE = 1",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    modules = [import_module(name).__name__ for name in ("own.deep.data", "lone")]
    assert set(code_of(modules)) - {""} == set(files.values()) - {"", "COLOUR = 1"}
    dunes = code_of([import_module("terratrain_tasks.dunes.data").__name__])
    for name in (
        "terratrain_tasks.dunes.drift",
        "terratrain_tasks.dunes.ground",
        "terratrain.data.axes",
    ):
        assert inspect.getsource(import_module(name)) in dunes


@pytest.mark.parametrize("keeps_its_shards", [True, False])
def test_newer_code_makes_new_shards_and_still_resumes(monkeypatch, keeps_its_shards):
    run = new_run("line")
    monkeypatch.setattr("terratrain.data.prepare.code_of", lambda modules: ["newer"])
    if not keeps_its_shards:
        shutil.rmtree(run.spec["shards"])
    resumed = shards_to_resume(run, restore(run.config))
    assert (resumed.location == run.spec["shards"]) == keeps_its_shards
    assert terratrain.prepare("line").location != run.spec["shards"]


def test_shards_run_no_code(tmp_path):
    with pytest.raises(UserError, match="No shards"):
        new_run("line", "data.shards=pipe:touch ran")
    assert not Path("ran").exists()

    folder = Path(terratrain.prepare("line").location)
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    with webdataset.TarWriter(str(folder / "00000-0000.tar"), mtime=0) as writer:
        writer.write({"__key__": "a", "x.npy": pickled.getvalue()})
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["records"]["crc32"][0] = zlib.crc32(b"x.npy" + pickled.getvalue())
    manifest["records"]["bytes"][0] = 1024
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="OBJECT array"):
        Shards(folder).read(0)


def test_a_newer_format_is_refused():
    manifest = Path(terratrain.prepare("line").location, "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade terratrain"):
        Shards(manifest.parent)


@pytest.mark.slow
def test_a_killed_prepare_continues_and_two_at_once_agree(home, tmp_path):
    settings = ["data.pieces=9", f"data.gate={tmp_path / 'gate'}"]
    killed = start("prepare", "line", *settings)
    wait_until(lambda: len(list(home.glob("shards/*/0*.json"))) == 8)
    killed.kill()
    wait_until(lambda: not leftovers(), 20)
    kept = {tar: tar.stat().st_mtime_ns for tar in home.glob("shards/*/0*.tar")}
    both = [start("prepare", "line", *settings, "--json") for _ in range(2)]
    (tmp_path / "gate").touch()
    results = [json.loads(process.communicate()[0]) for process in both]
    assert kept == {tar: tar.stat().st_mtime_ns for tar in kept}
    assert results[0] == results[1]
    assert results[0]["fingerprint"] == terratrain.prepare("line", ["data.pieces=9"]).fingerprint
