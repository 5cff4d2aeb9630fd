"""Storm prediction from several sensors, after Lin et al. (2023).

autoencoders -> their features, cached -> dates -> classifier -> a head for rare types
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from terratrain.config.overrides import from_overrides
from terratrain.errors import UserError, unknown
from terratrain.task import (
    Arrays,
    Batch,
    Derive,
    Descend,
    Plan,
    Reduce,
    Report,
    SampleRandom,
    Stage,
    Task,
)
from terratrain_tasks.storms import data as storm_data
from terratrain_tasks.storms import features, inputs, results
from terratrain_tasks.storms.baselines import STATISTICS
from terratrain_tasks.storms.dates import DateVectors
from terratrain_tasks.storms.events import open_events
from terratrain_tasks.storms.forecast import Calibration
from terratrain_tasks.storms.grid import moved, random_moves
from terratrain_tasks.storms.model import Classifier, Representation, Standardizer, seed_part
from terratrain_tasks.storms.pretrained import Pretrained, Resize
from terratrain_tasks.storms.rare_types import TypeRule
from terratrain_tasks.storms.settings import StormData, StormSettings
from terratrain_tasks.storms.split import TRAIN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WEIGHT_DECAY = 0.05
_DATE_LR = 0.03
_LABELS = ("day", "storm", "kind")


class Storms(Task):
    """Say whether satellite and radar images show a storm, and of which type."""

    Settings = StormSettings
    synthetic_name = "sevir"
    statistics_fit: Tensor

    def __init__(self, settings: StormSettings, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        model, types = settings.model, len(facts["types"])
        self.is_labelled = bool(facts["baselines"])
        self._check_settings()
        self.names = [name for name in facts["sensors"] if name in (model.sensors or [name])]
        self.sensors = [facts["sensors"].index(name) for name in self.names]
        self.dates: DateVectors | None = None
        self.standardizers = nn.ModuleList()
        self.classifier: Classifier | Pretrained
        self.representation: Representation | Resize
        if model.baseline:
            self.classifier = Pretrained(len(self.sensors), types, model)
            self.representation = Resize(self.sensors, self.classifier.side)
        else:
            shapes = {sensor: facts["shapes"][sensor] for sensor in self.sensors}
            self.representation = Representation(shapes, model, settings.seed)
            emphasis, lengths = self.representation.emphasis, self.representation.lengths
            self.standardizers.extend(Standardizer(length, emphasis) for length in lengths)
            sizes = [(length, len(emphasis)) for length in lengths]
            if model.date:
                seed_part(settings.seed, 0)
                self.dates = DateVectors(model.date_width, model.window)
                sizes.append((2 * model.window + 1, model.date_width))
            seed_part(settings.seed, 1)
            self.classifier = Classifier(sizes, types, model)
        width = self.classifier.description_width
        self.type_rule = TypeRule(facts["type_counts"], width, model.rare_types)
        self.calibration = Calibration(len(facts["leads"]), len(self.sensors))
        self.register_buffer("statistics_fit", torch.zeros(len(STATISTICS) * len(self.sensors) + 2))

    def _check_settings(self) -> None:
        model = self.settings.model
        if model.network:
            raise UserError("This task has several networks to replace. Leave out model.network.")
        for name in set(model.sensors or ()) - set(self.facts["sensors"]):
            raise unknown("sensor", name, self.facts["sensors"])
        counts = (moments[0] for moments in self.facts["sums"]["train"]["moments"])
        for name, count in zip(self.facts["sensors"], counts, strict=True):
            if not count:
                raise UserError(
                    f"No training event has a valid {name} pixel {self.facts['leads'][0]} minutes "
                    "ahead. Change data.lead, or leave the sensor out of data.sensors."
                )
        pretrains = model.autoencoders and model.autoencoder_steps and not model.baseline
        if not (self.is_labelled or pretrains):
            raise UserError("Without labels only the autoencoders can train. Add data.labels=FILE.")

    def describe(self) -> str:
        facts, rows = self.facts, self.facts["rows"].values()
        sensors = [
            f"{name} ({facts['shapes'][n][1]} x {facts['shapes'][n][0]})"
            for n, name in zip(self.sensors, self.names, strict=True)
        ]
        counts = [
            f"{events:,}" + f" ({storms:,} storms)" * self.is_labelled
            for events, storms in zip(rows, facts["storms"], strict=True)
        ]
        when = f" from {facts['test_from']} on" * (self.settings.data.split == "time")
        parts = [
            f"Sensors: {', '.join(sensors)}.",
            f"Events: {counts[0]} to train, {counts[1]} to validate, {counts[2]} to test{when}.",
            storm_data.describe_skipped(facts["skipped"]),
        ]
        if isinstance(self.classifier, Pretrained):
            parts.append(f"Baseline: {self.classifier.kind}, {self.classifier.name}.")
        if not self.is_labelled:
            parts.append("There are no labels, so only the autoencoders train.")
        return " ".join(parts + ["The data is synthetic."] * facts["synthetic"])

    # Data

    @classmethod
    def plan(cls, data: StormData) -> Plan:
        return storm_data.plan(data)

    def unpack(self, record: Arrays) -> Arrays:
        return storm_data.standardized(record, self.facts)

    def cut(self, record: Arrays, samples: np.ndarray, split: str, random: SampleRandom) -> Arrays:
        """From whatever the record holds: images, some sensors' images, or features."""
        model, is_training = self.settings.model, split == "train"
        arrays = {name: record[name][samples] for name in _LABELS}
        arrays["present"] = present = record["present"][samples, 0][:, self.sensors]
        kept = present & (random.uniform(len(self.sensors)) >= model.sensor_dropout * is_training)
        arrays["kept"] = np.where(kept.any(1, keepdims=True), kept, present)
        arrays["moves"] = random_moves(random) * is_training
        for sensor in self.sensors:
            for name in {f"image{sensor}", f"features{sensor}"} & record.keys():
                arrays[name] = record[name][samples, 0]
            if f"image{sensor}" in record and isinstance(self.representation, Representation):
                arrays[f"order{sensor}"] = self.representation.grids[sensor].shuffled(random)
        if self.dates:  # last, so that the other draws are the same without dates
            arrays["days"] = self.dates.draw(random)
            arrays["dated"] = random.uniform(1) >= model.date_dropout * is_training
            noise = random.normal(1, model.date_width) * model.date_noise * is_training
            arrays["date_noise"] = noise.astype(np.float32)
        return arrays

    def encoded(self, record: Arrays) -> Arrays:
        """With all that the classifier and the scores need of its images, in their place."""
        if f"image{self.sensors[0]}" not in record:
            return record
        method, device = self.representation, self.statistics_fit.device
        arrays = features.without_images(record)
        if self.is_labelled:
            arrays |= features.encoded(method, device, record)
        is_held_out = record["split"][0] != TRAIN
        if is_held_out and isinstance(method, Representation) and method.autoencoders:
            arrays |= features.rebuilt(method, device, record)
        return arrays

    # Training

    def _rebuilding_loss(self, method: Representation, name: str, batch: Batch) -> Tensor:
        losses = []
        for sensor in method.groups[name]:
            autoencoder, own = method.autoencoder_of(sensor)
            images = moved(batch[f"image{sensor}"], batch["moves"])
            losses.append(autoencoder.loss(images, own, batch[f"order{sensor}"]))
        return torch.stack(losses).mean(0)

    @torch.no_grad()
    def _features(self, batch: Batch) -> list[Tensor]:
        return [
            batch[f"features{sensor}"]
            if f"features{sensor}" in batch
            else self.representation(sensor, batch[f"image{sensor}"])
            for sensor in self.sensors
        ]

    def classify(self, batch: Batch, regularized: bool = False) -> tuple[Tensor, Tensor]:
        present = batch["kept" if regularized else "present"]
        sequences = self._features(batch)
        for place, standardize in enumerate(self.standardizers):
            sequences[place] = standardize(sequences[place])
        if self.dates:
            noise = batch["date_noise"] if regularized else 0
            sequences.append(self.dates.around(batch["day"]) + noise)
            dated = batch["dated"] if regularized else torch.ones_like(present[:, :1])
            present = torch.cat([present, dated], dim=1)
        return self.classifier(sequences, present)

    def loss(self, batch: Batch) -> Tensor:
        """The cross-entropy of storm against normal. The gradient also holds that of the types,
        which stays out of the value so that every remedy for rare types measures one thing."""
        logits, _ = self.classify(batch, regularized=True)
        of_types = self.type_rule.loss(logits[:, 1:], batch["kind"])
        return _storm_loss(logits, batch) + (of_types - of_types.detach())

    def _standardization(self) -> Reduce:
        """One pass over the features, at the stage's start and again on resuming."""
        done: list[Tensor] = []

        def moments(batch: Batch) -> dict[str, Tensor]:
            return {
                str(place): Standardizer.moments(sequence, batch["present"][:, place])
                for place, sequence in enumerate(self._features(batch))
            }

        def fit(totals: dict[str, Tensor]) -> Tensor:
            for standardizer, total in zip(self.standardizers, totals.values(), strict=True):
                standardizer.fit(total)  # type: ignore[operator]
            done.append(self.statistics_fit.new_ones(()))
            return done[0]

        return Reduce(moments, fit, "standardized", settled=lambda: next(iter(done), None))

    def _type_refit(self) -> Reduce:
        def statistics(batch: Batch) -> dict[str, Tensor]:
            logits, description = self.classify(batch)
            loss = torch.stack([_storm_loss(logits, batch).sum(), batch["weight"].sum()])
            return self.type_rule.statistics(description, batch["kind"]) | {"loss": loss}

        def refit(totals: dict[str, Tensor]) -> Tensor:
            self.type_rule.refit(totals)
            return totals["loss"][0] / totals["loss"][1]

        return Reduce(statistics, refit)

    def _autoencoder_stages(self, method: Representation) -> list[Stage]:
        model, stages = self.settings.model, []
        for name, autoencoder in method.autoencoders.items() if model.autoencoder_steps else ():
            loss, sensors = partial(self._rebuilding_loss, method, name), method.groups[name]
            # Without labels, the last of these stages gives the records to score.
            kept = sensors if self.is_labelled else self.sensors
            coarse = partial(features.coarse_images, method, kept)
            stage = Stage(
                [Descend(autoencoder, loss, model.autoencoder_lr, weight_decay=_WEIGHT_DECAY)],
                model.autoencoder_steps,
                model.batch_size,
                f"autoencoder_{name}",
                derive=Derive(coarse, [kept, method.coarsen]),
                shared_key=[self.sensors, method.coarsen, model.mask_share],
            )
            stages.append(stage)
        return stages

    def stages(self) -> list[Stage]:
        model, method = self.settings.model, self.representation
        stages = self._autoencoder_stages(method) if isinstance(method, Representation) else []
        if not self.is_labelled:
            return stages
        cached = Derive(self.encoded, method.key, method)
        stage = partial(Stage, batch_size=model.batch_size, derive=cached)
        if (dates := self.dates) and model.date_steps:
            word2vec = Descend(dates, lambda batch: dates(batch["days"]), _DATE_LR, weight_decay=0)
            key = [self.sensors, model.window]
            stages.append(stage([word2vec], model.date_steps, name="dates", shared_key=key))
        is_pretrained = isinstance(self.classifier, Pretrained) and self.classifier.name != "tiny"
        lr = model.pretrained_lr if is_pretrained else model.classifier_lr
        updates: list[Descend | Reduce] = [self._standardization()] if self.standardizers else []
        updates.append(Descend(self.classifier, self.loss, lr, weight_decay=_WEIGHT_DECAY))
        stages.append(stage(updates, model.classifier_steps, name="classifier", keep_best=True))
        if self.type_rule.remedy == "refit":
            stages.append(stage([self._type_refit()], 1, name="types"))
        return stages

    def pretrained(self) -> dict[str, Tensor]:
        if not isinstance(self.classifier, Pretrained):
            return {}
        return {f"classifier.{k}": v for k, v in self.classifier.published_weights().items()}

    # Results

    def calibrate(self, records: Iterable[Arrays]) -> None:
        results.calibrate(self, records)

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        return results.evaluate(self, records)

    def some_rows(self, record: Arrays, rows: slice) -> Arrays:
        return {name: array[rows] for name, array in record.items() if "picture" not in name}

    def test_records(self, data: StormData) -> Iterable[Arrays]:
        return inputs.to_score(data.source, self.settings.data, self.names, self.facts)

    def open(self, source: Any) -> xr.Dataset:
        return open_events(source, self.names)

    def predict(self, dataset: xr.Dataset, horizon: int | str | None = None) -> xr.Dataset:
        """From the images `horizon` before each event, in minutes or as a duration."""
        return results.predict(self, dataset, horizon)

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure:
        from terratrain_tasks.storms import plots

        return plots.prediction(prediction)

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        from terratrain_tasks.storms.synthetic import SyntheticSevir, write_synthetic

        write_synthetic(path, from_overrides(SyntheticSevir, overrides))


def _storm_loss(logits: Tensor, batch: Batch) -> Tensor:
    return binary_cross_entropy_with_logits(logits[:, 0], batch["storm"], reduction="none")
