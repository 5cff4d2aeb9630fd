"""Summaries of clusters and their jobs."""

import click

from terratrain.cli.summaries import ROWS_SHOWN, Result, as_text, line, suggest, table


def doctor(result: Result) -> None:
    table((check["status"], check["name"], check["detail"]) for check in result["checks"])
    if result["ok"]:
        suggest("demo")


def submit(result: Result) -> None:
    if "script" in result:
        click.echo(result["script"], nl=False)
        return
    run_id = result["run_id"]
    line(f"{run_id} is in the queue of {result['scheduler']}, as job {result['job_id']}.")
    suggest(f"status {run_id}", f"logs {run_id}", f"cancel {run_id}", "ui")


def status(result: Result) -> None:
    run_id = result["run_id"]
    step = f" at step {result['step']} of {result['steps']}" if "step" in result else ""
    line(f"{run_id} is {result['status']}{step}. {result['message']}")
    if result["job_id"]:
        line(f"Job {result['job_id']}: {result['queue'] or 'no longer in the queue'}")
    if result.get("workers"):
        table(enumerate(result["workers"]), ["worker", "on"])
    if "trials" in result:
        line(f"Trials: {as_text(result['counts'])}")
        rows = [
            (t["run_id"], t["name"], t["status"], t["step"], t["message"] or t["workers"])
            for t in result["trials"]
            if t["status"] != "FINISHED"
        ]
        table(rows[:ROWS_SHOWN])
    next_step = {"RUNNING": f"cancel {run_id}", "FINISHED": f"register {run_id} --name NAME"}
    suggest(f"logs {run_id}", next_step.get(result["status"], f"resume {run_id}"))


cancel = status


def logs(result: Result) -> None:
    for name, text in result["logs"].items():
        line(f"==> {name} <==\n{text}\n")
    if not result["logs"]:
        line("There are no logs yet.")
