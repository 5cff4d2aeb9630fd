"""The reference: the same updates in plain torch, on one whole batch, with nothing of ours."""

import math

import torch


class PlainMuon(torch.optim.Optimizer):
    """From the method's description, a matrix at a time."""

    def __init__(self, parameters, weight_decay, beta):
        super().__init__(parameters, {"lr": 0, "weight_decay": weight_decay, "beta": beta})

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        for p in group["params"]:
            momentum = self.state[p].setdefault("momentum", torch.zeros_like(p))
            momentum.mul_(group["beta"]).add_(p.grad)
            x = (p.grad + group["beta"] * momentum).double()
            left, singular, right = torch.linalg.svd(x / (x.norm() + 1e-7), full_matrices=False)
            for _ in range(5):
                singular = 3.4445 * singular - 4.7750 * singular**3 + 2.0315 * singular**5
            p.mul_(1 - group["lr"] * group["weight_decay"])
            p.sub_((left * singular @ right).float(), alpha=group["lr"] * 0.2 * max(p.shape) ** 0.5)


def optimizers(update, trainer):
    kind, network = trainer.optimizer or update.optimizer, update.network
    decay = update.weight_decay if trainer.weight_decay is None else trainer.weight_decay
    linear = [m.weight for m in network.modules() if isinstance(m, torch.nn.Linear)]
    hidden = linear[1:-1] if kind == "muon" else []
    rest = [p for p in network.parameters() if all(p is not matrix for matrix in hidden)]
    groups = [
        {"params": [p for p in rest if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in rest if p.ndim < 2], "weight_decay": 0},
    ]
    if kind == "sgd":
        return [torch.optim.SGD(groups, momentum=0.9)]
    muon = [PlainMuon(hidden, decay, update.momentum)] if hidden else []
    return [torch.optim.AdamW(groups, betas=(0.9, 0.95)), *muon]


def lr_share(trainer, step, steps):
    warmup = round(trainer.warmup * steps)
    after = {
        "wsd": min(1, (1 - step / steps) / trainer.cooldown),
        "cosine": math.cos(math.pi / 2 * (step - warmup) / (steps - warmup)) ** 2,
        "constant": 1,
    }
    return (step + 1) / warmup if step < warmup else after[trainer.schedule]


def train(task, updates, batch_at, steps):
    """Each update's loss at each step, by name."""
    trainer = task.settings.trainer
    built = [optimizers(update, trainer) for update in updates]
    losses = {update.name: [] for update in updates}
    for step in range(steps):
        batch = batch_at(step)
        for update, its_optimizers in zip(updates, built, strict=True):
            task.zero_grad()
            loss = (update.loss(batch) * batch["weight"]).sum() / batch["weight"].sum()
            loss.backward()
            if trainer.clip:
                torch.nn.utils.clip_grad_norm_(update.network.parameters(), trainer.clip)
            for optimizer in its_optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = (trainer.lr or update.lr) * lr_share(trainer, step, steps)
                optimizer.step()
            losses[update.name].append(loss.item())
    return losses
