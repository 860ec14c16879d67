"""The optional parts of an install, and the command that adds each."""

import importlib.util
import shlex
from dataclasses import dataclass
from pathlib import Path

from labelfactory.core.errors import InputError


@dataclass(frozen=True)
class Extra:
    purpose: str
    modules: tuple[str, ...]


EXTRAS = {
    "review": Extra("the FiftyOne App", ("fiftyone", "rattler")),
    "actions": Extra("hand actions", ("openvino", "river")),
    "steps": Extra("steps, time studies and procedures", ("optuna", "rapidfuzz", "ruptures", "xlsxwriter")),
    "openvino": Extra("running a detector with OpenVINO", ("openvino",)),
    "ray": Extra("--engine ray", ("ray", "pyarrow")),
    "s3": Extra("s3:// media", ("s3fs",)),
    "ultralytics": Extra("YOLO training, which with its models is under the AGPL", ("ultralytics",)),
}


def has_extra(name: str) -> bool:
    return all(map(importlib.util.find_spec, EXTRAS[name].modules))


def install_command(name: str) -> str:
    checkout = Path(__file__).parents[2]
    if (checkout / "uv.lock").is_file():
        return shlex.join(["make", "-C", str(checkout), "install", f"EXTRAS={name}"])
    return f"pip install 'labelfactory[{name}]'"


def how_to_add(name: str) -> str:
    return f"The extra '{name}', for {EXTRAS[name].purpose}, is not installed. Add it with:\n  {install_command(name)}"


def require_extra(name: str) -> None:
    if not has_extra(name):
        raise InputError(how_to_add(name))
