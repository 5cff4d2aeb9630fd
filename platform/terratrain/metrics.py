"""What a metric's name says about it."""

_NOT_SCORES = (
    *("_step", "_seconds", "_second", "_gb", "data_wait", "mfu"),
    *("parameters", "flops", "tokens", "lr_share"),
)


def is_score(name: str) -> bool:
    """As opposed to a measure of a run's size or speed."""
    return not name.endswith(_NOT_SCORES)


def is_loss(name: str) -> bool:
    return name.endswith("loss")
