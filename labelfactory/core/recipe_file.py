"""Reading a recipe's YAML on top of the recipe that it is based on."""

import os
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import shipped
from labelfactory.core.recipe import Camera, Recipe, Settings
from labelfactory.core.yaml_file import YamlFile, standard_key


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}


def load_recipe(name: str | Path = "default") -> Recipe:
    """Load a shipped recipe by name, or a YAML file."""
    path = _find(str(name), Path())
    try:
        return Recipe.model_validate(_settings(path, []))
    except ValidationError as invalid:
        problems = [
            f"{'.'.join(map(str, error['loc'])) or 'the recipe'}: {error['msg'].removeprefix('Value error, ')}"
            + (f", not '{error['input']}'" if isinstance(error["input"], str) else "")
            for error in invalid.errors()
        ]
        raise InputError(f"{path}: " + "; ".join(problems[:5]) + ".") from None


def _find(name: str, beside: Path) -> Path:
    known, path = shipped_recipes(), beside / os.path.expanduser(name)
    if name.lower() in known:
        return known[name.lower()]
    if not path.is_file():
        raise InputError(f"The recipe '{name}' is neither a file nor one of: {', '.join(known)}.")
    return path


def _settings(path: Path, children: list[Path]) -> dict[str, Any]:
    if path.resolve() in children:
        raise InputError(f"{path} is based on itself. Change its `based_on`.")
    own = _known_keys(YamlFile(path).content, Recipe, path, "")
    _anchor_paths(own, path.parent)
    if path == shipped_recipes()["default"]:
        return own
    base_name = str(own.pop("based_on", None) or "default")
    settings = _settings(_find(base_name, path.parent), [*children, path.resolve()])
    proposer = own.get("proposer", {})
    if "model" not in proposer and str(proposer.get("kind", "")).lower() not in ("", settings["proposer"]["kind"]):
        raise InputError(f"{path} changes proposer.kind. Give proposer.model too.")
    for key, value in own.items():
        merges = isinstance(value, dict) and isinstance(settings.get(key), dict)
        settings[key] = settings[key] | value if merges else value
    return settings


def _known_keys(values: Any, section: type[Settings], path: Path, prefix: str) -> dict[str, Any]:
    """Return the section with its keys in their standard spelling, refusing unknown ones."""
    if not isinstance(values, dict | None):
        raise InputError(f"{path}: {prefix.rstrip('.') or 'a recipe'} must be lines of `key: value`.")
    known: dict[str, Any] = {}
    for typed, value in (values or {}).items():
        key = standard_key(typed)
        if key in known:
            raise InputError(f"{path}: the key '{prefix}{typed}' is given twice. Keep one.")
        if section is Recipe and key == "based_on":
            known[key] = value
            continue
        if key not in section.model_fields:
            raise InputError(f"{path}: unknown key '{prefix}{typed}'. {_nearest_key(key, section)}")
        kind = section.model_fields[key].annotation
        if isinstance(kind, type) and issubclass(kind, Settings):
            value = _known_keys(value, kind, path, f"{prefix}{key}.")
        elif Camera in get_args(kind) and isinstance(value, dict):
            value = {name: _known_keys(camera, Camera, path, f"{key}.{name}.") for name, camera in value.items()}
        known[key] = {} if value is None and key in ("prompts", "cameras") else value
    return known


def _nearest_key(key: str, section: type[Settings]) -> str:
    if key == "fps":
        return "The frame rate is set on the command line, with --fps."
    for name, field in Recipe.model_fields.items():
        if key in getattr(field.annotation, "model_fields", ()):
            return f"Did you mean '{name}.{key}'?"
    return suggest(key, [*section.model_fields, *(["based_on"] if section is Recipe else [])])


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Read a model's path from the recipe's own folder, wherever the command is run."""
    for name in ("proposer", "embedder", "captioner"):
        for key in ("model", "python", "weights"):
            value = settings.get(name, {}).get(key)
            if isinstance(value, str) and value:
                path = folder.absolute() / os.path.expanduser(value)
                if value.startswith((".", "~")) or path.exists():
                    settings[name][key] = str(path)
