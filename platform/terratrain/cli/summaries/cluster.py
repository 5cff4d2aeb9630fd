"""Summaries of clusters and their jobs."""

from terratrain.cli.summaries import Result, suggest, table


def doctor(result: Result) -> None:
    table((check["status"], check["name"], check["detail"]) for check in result["checks"])
    if result["ok"]:
        suggest("demo")
