import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import terratrain
from helpers import new_run
from sevir_files import SIDES, save_catalog, stored, telling_id, write_sevir
from terratrain import UserError
from terratrain_tasks.storms.catalog import read_catalog
from terratrain_tasks.storms.sevir import decode, open_sevir


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "sevir"


@pytest.fixture
def catalog(folder):
    return write_sevir(folder)


def row_of(catalog, event, sensor):
    return (catalog["id"] == telling_id(event)) & (catalog["img_type"] == sensor)


def test_values_decode_as_published():
    vil = decode("vil", np.uint8([5, 6, 18, 19, 133, 254, 255]))
    expected = [0, 0.044121, 0.176484, 0.188552, 3.533224, 79.26135, np.nan]
    np.testing.assert_allclose(vil, expected, rtol=1e-5)
    np.testing.assert_allclose(decode("ir107", np.int16([-6512, -32768])), [-65.12, np.nan], 1e-6)
    np.testing.assert_allclose(decode("vis", np.int16([9100, -32768])), [0.91, np.nan], 1e-6)


def test_each_event_and_sensor_gets_its_own_image(folder, catalog):
    assert catalog.groupby("id")["file_index"].nunique().min() > 1
    dataset = open_sevir(folder).sel(lead=[0, 120, -35])
    for sensor in SIDES:
        found = dataset[sensor].sel(id=[telling_id(event) for event in range(30)])
        expected = [stored(event, sensor)[..., [24, 0, 31]] for event in range(30)]
        np.testing.assert_array_equal(found, decode(sensor, np.moveaxis(expected, -1, 1)))


def test_only_the_frames_that_are_needed_are_read(folder, catalog, monkeypatch):
    frames, read = [], h5py.Dataset.__getitem__

    def counting(array, key, **options):
        values = read(array, key, **options)
        frames.extend([values.shape[-1]] * (array.name == "/vis"))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    rows = terratrain.prepare("storms", [f"data.source={folder}"]).facts["rows"]
    assert sorted(frames) == [1] * rows["train"] + [5] * (rows["validation"] + rows["evaluation"])


def test_a_url_gives_the_same_records(folder, catalog):
    class Ranges(BaseHTTPRequestHandler):
        def do_GET(self):
            path = Path(folder, self.path.lstrip("/"))
            content, span = path.read_bytes() if path.is_file() else b"", self.headers["Range"]
            if span:
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                content = content[first : last + 1]
            self.send_response(206 if span else 200 if content else 404)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/CATALOG.csv"
        remote = terratrain.prepare("storms", [f"data.source={url}"])
        server.shutdown()
    local = terratrain.prepare("storms", [f"data.source={folder}"])
    np.testing.assert_equal(list(remote.records("train")), list(local.records("train")))


def test_skipped_events_are_counted_by_cause(folder, catalog):
    twin = catalog[row_of(catalog, 4, "vil")].assign(file_index=99)
    lightning = twin.assign(img_type="lght", file_name="absent.h5", minute_offsets="")
    lacking = row_of(catalog, 7, "vis") | row_of(catalog, 9, "ir069")
    save_catalog(pd.concat([catalog[~lacking], twin, lightning]), folder)
    facts = terratrain.prepare("storms", [f"data.source={folder}"]).facts
    assert facts["skipped"] == {
        "lacking a sensor": {"count": 2, "ids": [telling_id(7), telling_id(9)]},
        "repeated id": {"count": 1, "ids": [telling_id(4)]},
    }
    assert sum(facts["rows"].values()) == 27
    kept = terratrain.prepare("storms", [f"data.source={folder}", "data.keep_incomplete=true"])
    assert next(kept.records("train"))["present"].sum() == 4 * kept.facts["rows"]["train"] - 2


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("file_name", "vil/absent.h5", "vil/absent.h5 is absent"),
        ("file_name", "CATALOG.csv", "cannot read"),
        ("file_index", 15, "file_index 15 is out of range"),
        ("file_index", -1, "file_index -1 is out of range"),
        ("file_index", lambda index: (index + 1) % 15, "holds another event"),
        ("size_x", 384, "size of its vil images is 8 x 8, and the catalog says 384 x 8"),
        ("minute_offsets", "-5:0:5", "49 frames, and minute_offsets has 3"),
        ("event_type", "Flood", "differ in event_type"),
    ],
)
def test_a_wrong_row_names_its_event_and_the_cause(folder, catalog, column, value, cause):
    wrong = row_of(catalog, 6, "vil")
    catalog.loc[wrong, column] = value(catalog[column]) if callable(value) else value
    save_catalog(catalog, folder)
    with pytest.raises(UserError, match=f"Event S000006: .*{cause}"):
        open_sevir(folder)


def test_ids_may_be_padded_and_stored_as_a_column(folder, catalog):
    before = open_sevir(folder)["vil"].sel(lead=0).load()
    for path in folder.glob("vil/*.h5"):
        with h5py.File(path, "a") as file:
            ids = file["id"][:]
            del file["id"]
            file["id"] = np.char.ljust(ids, 20)[:, None]
    np.testing.assert_array_equal(open_sevir(folder)["vil"].sel(lead=0), before)


def test_mistakes_about_the_source_are_named(folder, catalog):
    with pytest.raises(UserError, match="give the folder with its CATALOG"):
        terratrain.prepare("storms", [f"data.source={next(folder.glob('vil/*.h5'))}"])
    with pytest.raises(UserError, match=r"log_scaled.*vill"):
        terratrain.prepare("storms", [f"data.source={folder}", "data.log_scaled=[vill]"])
    save_catalog(pd.concat([catalog, catalog.assign(file_index=99)]), folder)
    with pytest.raises(UserError, match=r"Event R\d+: its id repeats"):
        open_sevir(folder)


def test_a_sensor_or_type_may_be_spelled_in_several_ways(folder, catalog):
    rows = catalog[:3].assign(img_type=["vil.", "IR_069", "\N{FULLWIDTH LATIN SMALL LETTER V}is"])
    save_catalog(rows.assign(event_type=["Grêle", "Gre\u0302le", "GRÊLE"]), folder)
    found = read_catalog(folder / "CATALOG.csv")
    assert list(found["sensor"]) == ["vil", "ir069", "vis"]
    assert set(found["event_type"]) == {"Grêle"}


def test_a_catalog_cannot_name_files_outside_its_folder(folder, catalog):
    save_catalog(catalog.assign(file_name="../" + catalog["file_name"]), folder)
    with pytest.raises(UserError, match=r"row 2: file_name .* leads outside"):
        open_sevir(folder)


def test_a_sensor_with_no_frame_at_the_lead_is_refused(folder, catalog):
    catalog.loc[catalog["img_type"] == "vis", "minute_offsets"] = ":".join(["60"] * 49)
    save_catalog(catalog, folder)
    with pytest.raises(UserError, match="No training event has a valid vis pixel 0 minutes"):
        new_run("storms", f"data.source={folder}")


def test_a_split_with_one_class_is_refused(folder, catalog):
    catalog.loc[catalog["time_utc"] > "2019-05-10", "event_type"] = ""
    save_catalog(catalog, folder)
    with pytest.raises(UserError, match=r"test split has one class.* S000024 .* all normal"):
        terratrain.prepare("storms", [f"data.source={folder}"])


@pytest.mark.parametrize(
    "options",
    [
        {"date_format": "%-m/%-d/%y %-H:%M", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"date_format": "%d.%m.%Y %H:%M", "sep": ";"},
        {"date_format": "%Y-%m-%dT%H:%M:%SZ", "sep": "\t", "encoding": "utf-16"},
    ],
)
def test_a_catalog_from_a_spreadsheet_reads_as_the_clean_one(folder, catalog, options):
    clean = read_catalog(folder / "CATALOG.csv")
    shouted = catalog.assign(**{c: catalog[c].str.upper() for c in ("img_type", "event_type")})
    save_catalog(shouted.rename(columns=str.upper), folder, **options)
    pd.testing.assert_frame_equal(read_catalog(folder / "CATALOG.csv"), clean)


def test_corners_may_be_empty_but_not_wrong(folder, catalog):
    save_catalog(catalog.assign(llcrnrlon="\N{MINUS SIGN}97,5", urcrnrlon=-93.5), folder)
    rows = read_catalog(folder / "CATALOG.csv")
    assert (rows["lon"] == -95.5).all() and rows["lat"].isna().all()
    save_catalog(catalog.assign(llcrnrlon="(97.5)"), folder)
    with pytest.raises(UserError, match=r"row 2: llcrnrlon '\(97.5\)' is not in degrees"):
        read_catalog(folder / "CATALOG.csv")


def test_dates_that_could_be_read_two_ways_are_refused(folder, catalog):
    save_catalog(catalog.assign(time_utc="5/6/19 18:30"), folder)
    with pytest.raises(UserError, match="day or the month first"):
        open_sevir(folder)


def test_the_real_catalog(real_data):
    path = real_data / "storms" / "CATALOG.csv"
    rows, plain = read_catalog(path), pd.read_csv(path, encoding="utf-8-sig")
    assert list(rows["time"]) == list(pd.to_datetime(plain["time_utc"], format="%m/%d/%y %H:%M"))
    assert list(rows["id"]) == list(plain["id"]) and len(rows) == 851
    assert list(rows["event_type"].value_counts()) == [368, 281, 56, 50, 48, 28, 13, 7]
    np.testing.assert_allclose(rows["lat"], plain["mid_lat"])
    with pytest.raises(UserError, match=r"Event S834603: its file .*0101_0630.h5 is absent"):
        open_sevir(path.parent)
