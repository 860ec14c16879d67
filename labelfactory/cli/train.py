"""`train`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from labelfactory.cli.options import Device, Iterations, MediaRoot, ModelOut, Seed
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted

app = typer.Typer(help="Train a small model for one scene.", no_args_is_help=True)


@app.command()
def detector(
    datasets: Annotated[
        list[Path], typer.Argument(metavar="RUN", help="Runs, RUN@VERSION, or labels in any format that is read.")
    ],
    out: ModelOut,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="The time to spend.  [default: 15, or all it needs on a GPU]")
    ] = None,
    iterations: Iterations = None,
    trainer: Annotated[
        Literal["default", "ultralytics"], typer.Option(help="Ultralytics is an AGPL extra.")
    ] = "default",
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="For Ultralytics, such as yolov5nu.pt.  [default: yolo11n.pt]"),
    ] = None,
    backbone: Annotated[
        Literal["mobilenet", "resnet"] | None,
        typer.Option(case_sensitive=False, help="For the default trainer. resnet is slower.  [default: mobilenet]"),
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A class to leave out.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], typer.Option()] = "auto",
    media_root: MediaRoot = None,
) -> None:
    """Train a real-time detector on a run's dataset, and write it as ONNX with a report.

    Example: labelfactory train detector runs/line3 --out models/line3 --minutes 15
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_scores
    from labelfactory.detector.card import USEFUL_F1
    from labelfactory.detector.training import DetectorSettings
    from labelfactory.pipeline.train import train_detector
    from labelfactory.training.model_folder import REPORT_NAME

    if model and trainer == "default":
        raise InputError("--model names one of Ultralytics' models, so it needs --trainer ultralytics.")
    yolo = (model or "yolo11n.pt") if trainer == "ultralytics" else None
    settings = DetectorSettings(
        ultralytics=yolo,
        backbone=backbone,
        minutes=minutes,
        steps=iterations,
        seed=seed,
        device=device,
        precision=precision,
        without=without or [],
    )
    with resumable("All but the last minute"):
        card, contested = train_detector(datasets, out, settings, TerminalProgress(), media_root)
    show_scores("class", {**card.by_class, "(all)": card.overall})
    show(f"\n{card.scored_against}\n")
    show(f"Model:  {out}, with a score threshold of {card.threshold}")
    for dataset in card.trained_on:
        show(f"Data:   {dataset.title}" + f", with {dataset.on_test_set}" * bool(dataset.run_id))
    show(f"Report: {out / REPORT_NAME}")
    if card.overall.f1 < USEFUL_F1:
        show("Note: this detector has learnt little. Give it more minutes or more footage, or review the labels.")
    for run, count in contested.items():
        show(f"It disagrees with {run} on {counted(count, 'box')}." + " Those head its review queue." * bool(count))
    show(f"\nNext:\n  labelfactory detect {shlex.quote(str(out))} VIDEOS --out runs/detected --video")
