"""SEVIR's layout, written without terratrain. Each pixel says whose it is."""

import h5py
import numpy as np
import pandas as pd

SIDES = {"ir069": 4, "ir107": 4, "vil": 8, "vis": 16}
OFFSETS = np.arange(-120, 121, 5)
TYPES = ("Hail", "Tornado")


def stored(event, sensor):
    """(y, x, frame), as the file holds it."""
    y, x, frame = np.ogrid[: SIDES[sensor], : SIDES[sensor], : len(OFFSETS)]
    values = (37 * event + 11 * list(SIDES).index(sensor) + 3 * y + x + 5 * frame) % 251
    return values.astype(np.uint8 if sensor == "vil" else np.int16)


def telling_id(event):
    return f"S{event:06d}" if event % 3 == 0 else f"R{event:014d}"


def write_sevir(folder, events=30, seed=0, id_of=telling_id):
    """Every third event is a storm. The seed deals events to files, anew for each sensor."""
    random, rows = np.random.default_rng(seed), []
    for sensor, side in SIDES.items():
        (folder / sensor).mkdir(parents=True)
        for part, members in enumerate(np.array_split(random.permutation(events), 2)):
            name = f"{sensor}/SEVIR_{sensor.upper()}_{seed}_{part}.h5"
            with h5py.File(folder / name, "w") as file:
                file["id"] = np.array([id_of(event) for event in members], "S")
                file[sensor] = np.stack([stored(event, sensor) for event in members])
            rows += [
                {
                    "id": id_of(event),
                    "file_name": name,
                    "file_index": index,
                    "img_type": sensor,
                    "time_utc": pd.Timestamp("2019-01-13 18:30") + pd.Timedelta(days=5 * event),
                    "minute_offsets": ":".join(map(str, OFFSETS + random.integers(-2, 3))),
                    "episode_id": "" if event % 3 else 1000 + event,
                    "event_type": "" if event % 3 else TYPES[event % 2],
                    "size_x": side,
                    "size_y": side,
                }
                for index, event in enumerate(members)
            ]
    catalog = pd.DataFrame(rows).sample(frac=1, random_state=seed, ignore_index=True)
    save_catalog(catalog, folder)
    return catalog


def save_catalog(catalog, folder, **options):
    catalog.to_csv(folder / "CATALOG.csv", index=False, **options)
