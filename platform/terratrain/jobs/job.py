"""A job on disk: what was asked for and the code to do it, as they were when it was submitted.

A job has the id of its run or sweep, which comes to exist only once the job has started.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from terratrain.config.overrides import Config, dump, validate
from terratrain.config.settings import ClusterSettings
from terratrain.environment import home
from terratrain.errors import UserError
from terratrain.files import check_format, read_json, without_credentials, write_json
from terratrain.tracking.run import Run

FORMAT = 1
JOB_VARIABLE = "TERRATRAIN_JOB"  # inside a job, its folder
URLS_VARIABLE = "TERRATRAIN_URLS"  # those that hold credentials, which no file may


@dataclass
class Job:
    folder: Path
    cluster: ClusterSettings
    command: str  # train, sweep or doctor
    request: dict[str, Any] | None = None  # to start from; None for a run that was there before
    changes: Config = field(default_factory=dict)  # that `resume` made
    provenance: dict[str, Any] | None = None
    queued_as: str | None = None  # the scheduler's name for it

    @property
    def run_id(self) -> str:
        return self.folder.name

    @property
    def run(self) -> Run | None:
        """None until the job has started, and on Kubernetes outside its pods."""
        run = Run(home() / "runs" / self.run_id)
        return run.refresh() if run.exists else None

    @classmethod
    def find(cls, run_id: str) -> Job | None:
        folder = home() / "jobs" / run_id
        return cls.read(folder) if (folder / "job.json").exists() else None

    @classmethod
    def read(cls, folder: Path) -> Job:
        fields = read_json(folder / "job.json")
        check_format(fields, FORMAT, folder)
        del fields["format"]
        fields = with_credentials(fields)
        return cls(folder, validate(ClusterSettings, fields.pop("cluster")), **fields)

    def write(self, folder: Path | None = None) -> None:
        fields = {name: value for name, value in dump(self).items() if name != "folder"}
        write_json((folder or self.folder) / "job.json", {"format": FORMAT, **fields})

    def urls_with_credentials(self) -> dict[str, str]:
        """By the form in which they are stored."""
        texts = _texts([self.request, self.changes])
        return {bare: text for text in texts if (bare := without_credentials(text)) != text}


def find(run_id: str) -> tuple[Run | None, Job | None]:
    """At least one of the two, by an id or by the start of it."""
    ids = {folder.name for kind in ("jobs", "runs") for folder in (home() / kind).glob("[!.]*/")}
    matches = [name for name in ids if run_id and name.startswith(run_id)]
    if len(matches) > 1:
        raise UserError(f"Several runs start with {run_id!r}: {', '.join(sorted(matches)[:5])}.")
    if matches and (job := Job.find(matches[0])):
        return job.run, job
    return Run.find(run_id), None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value


def with_credentials(value: Any) -> Any:
    """Inside a job, stored settings as they were typed."""
    if isinstance(value, dict):
        return {key: with_credentials(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_credentials(inner) for inner in value]
    urls: Config = json.loads(os.environ.get(URLS_VARIABLE, "{}"))
    return urls.get(value, value)
