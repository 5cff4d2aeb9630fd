import io
import json
import shutil
import tarfile
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import webdataset
import xarray as xr

import terratrain
from helpers import carry_on, leftovers, new_run, same_weights, start, trained, wait_until
from terratrain import RunError, UserError
from terratrain.config.compose import restore
from terratrain.data.shards import Shards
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
