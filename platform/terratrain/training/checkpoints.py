"""Checkpoints: safetensors and JSON, the same at every ZeRO stage and worker count."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from terratrain.errors import UserError
from terratrain.files import (
    atomic,
    check_format,
    read_json,
    remove,
    remove_drafts,
    sha256,
    write_json,
)
from terratrain.models.weights import save_tensors
from terratrain.tracking.run import Run

FORMAT = 1
_TENSORS, _DESCRIPTION = "state.safetensors", "checkpoint.json"


@dataclass
class Checkpoint:
    """The data's position is the step itself, and so is the schedule's."""

    step: int
    weights: dict[str, Tensor]
    updates: dict[str, dict[str, Tensor]]  # each update's state, by its name
    best: dict[str, Tensor] = field(default_factory=dict)  # see `Best`


def _folders(run: Run) -> list[Path]:
    """Newest first."""
    return sorted(run.folder.glob("checkpoints/step-*"), reverse=True)


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    checksum = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        checksum.update(f"{name}{tuple(tensor.shape)}".encode())
        checksum.update(tensor.detach().cpu().numpy().tobytes())
    return checksum.hexdigest()


def save(run: Run, checkpoint: Checkpoint, keep: int) -> None:
    sections = {"weights": checkpoint.weights, "best": checkpoint.best} | {
        f"update {name}": state for name, state in checkpoint.updates.items()
    }
    tensors = {f"{part}:{k}": v for part, state in sections.items() for k, v in state.items()}
    with atomic(_folder(run, checkpoint.step)) as draft:
        draft.mkdir()
        save_tensors(tensors, draft / _TENSORS)
        description = {
            "format": FORMAT,
            "step": checkpoint.step,
            "sha256": sha256(draft / _TENSORS),
        }
        write_json(draft / _DESCRIPTION, description)
    run.log("checkpoint", step=checkpoint.step)
    for old in _folders(run)[keep:]:
        if _step_of(old) != run.spec.get("fork_at"):
            remove(old)


def _folder(run: Run, step: int) -> Path:
    (run.folder / "checkpoints").mkdir(exist_ok=True)
    return run.folder / "checkpoints" / f"step-{step:09d}"


def copy_fork(shorter: Run, run: Run) -> None:
    """Start a run where a shorter one began to cool down, if that one got so far."""
    step = shorter.spec["fork_at"]
    if _is_whole(fork := _folder(shorter, step)):
        with atomic(_folder(run, step)) as draft:
            shutil.copytree(fork, draft)


def load_newest(run: Run) -> Checkpoint | None:
    if not (folders := _folders(run)):
        return None
    checkpoint = Checkpoint(_step_of(folders[0]), {}, {})
    for key, tensor in load_file(folders[0] / _TENSORS).items():
        part, _, name = key.partition(":")
        if part in ("weights", "best"):
            getattr(checkpoint, part)[name] = tensor
        else:
            checkpoint.updates.setdefault(part.removeprefix("update "), {})[name] = tensor
    return checkpoint


def _step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def _is_whole(folder: Path) -> bool:
    try:
        description = read_json(folder / _DESCRIPTION)
        check_format(description, FORMAT, folder)
        return description["sha256"] == sha256(folder / _TENSORS)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


def set_aside_damaged(run: Run) -> None:
    """Leave a whole checkpoint as the newest. Call it while owning the run."""
    remove_drafts(run.folder)
    folders = _folders(run)
    whole = next((folder for folder in folders if _is_whole(folder)), None)
    if whole is None and (folders or run.checkpointed):
        raise UserError(
            f"Every checkpoint in {run.folder / 'checkpoints'} is damaged or missing. Restore "
            "one from a backup, or start a new run."
        )
    if whole is None:
        if run.step:
            run.log("note", text="No checkpoint had been saved yet, so this starts from step 0.")
        return
    for folder in folders[: folders.index(whole)]:
        remove(folder.with_name(f"damaged-{folder.name}"))
        folder.rename(folder.with_name(f"damaged-{folder.name}"))
        run.log("note", text=f"The checkpoint {folder.name} is damaged. Using {whole.name}.")
