"""Whole processes that should answer before any heavy library is imported."""

from harness import Contest, Result, command, python


def contests(folder, smoke):
    def answer(*arguments, code=0):
        return lambda: Result(command(*arguments, code=code).cost)

    ours = {
        "python -c pass": lambda: Result(python("-c", "pass").cost),
        "--help": answer("--help"),
        "a mistyped key": answer("train", "vegetation", "trainer.stpes=1", code=2),
        "a mistyped key of the task": answer("train", "vegetation", "model.wdith=1", code=2),
    }
    yield Contest("start", ours, goal="0.3 s")
