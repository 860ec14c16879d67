"""The settings of a run, and reading them from YAML on top of the defaults in recipes/default.yaml."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import StrPath, shipped
from labelfactory.core.hardware import DEVICE_NAME
from labelfactory.core.yaml_file import YamlFile, standard_key


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


AnyCase, OneOrMore = BeforeValidator(_lower), BeforeValidator(_listed)
Texts = Annotated[list[Annotated[str, Field(pattern=r"\S")]], OneOrMore]
Region = tuple[float, float, float, float]


class RecipeSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ProposerSettings(RecipeSection):
    kind: Annotated[Literal["owlvit", "owlv2", "grounding-dino", "mm-grounding-dino", "glip"], AnyCase]
    model: str
    tiling: Annotated[Literal["auto", "off"], AnyCase]
    python: str | None = None
    weights: str | None = None


class EmbedderSettings(RecipeSection):
    model: str
    crop_size: int | None = Field(None, ge=28, le=1024)


class CaptionerSettings(RecipeSection):
    model: str | None = None
    questions: Texts


class MiningSettings(RecipeSection):
    vocabulary: bool
    words: Texts


class Camera(RecipeSection):
    paths: Texts = Field(min_length=1)
    roi: Region | None = None

    @model_validator(mode="after")
    def _roi_has_area(self) -> Self:
        if self.roi and not (0 <= self.roi[0] < self.roi[2] and 0 <= self.roi[1] < self.roi[3]):
            raise ValueError("roi is [left, top, right, bottom], from 0, with left before right and top before bottom")
        return self


class DecidingSettings(RecipeSection):
    method: Annotated[Literal["fused", "cosine"], AnyCase]
    strictness: float = Field(ge=-1, le=1)
    tracks: bool
    min_cosine: float | None = Field(None, ge=-1, le=1)


class DatasetSettings(RecipeSection):
    val_share: float = Field(ge=0, le=0.5)
    near_duplicates: Annotated[Literal["drop", "keep"], AnyCase]
    doubtful: Annotated[Literal["mask", "hold", "ignore"], AnyCase]
    max_images: int | None = Field(None, ge=1)
    max_size: int | None = Field(None, ge=32)

    def bounded(self, max_images: int | None, max_size: int | None) -> Self:
        """Return these settings with any bound that is given here in place of their own."""
        bounds = {"max_images": max_images or self.max_images, "max_size": max_size or self.max_size}
        return self.model_validate(self.model_dump() | bounds)


class HandOverSettings(RecipeSection):
    """These have their defaults here, since a stored job may have none."""

    # A job of `expand` stores what `auto` came to.
    enabled: bool | Annotated[Literal["auto"], AnyCase] = False
    sample: int = Field(default=600, ge=10)
    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, ge=1)
    checks: int = Field(default=3, ge=1, le=32)
    min_agreement: float = Field(default=0.8, gt=0, le=1)


class DenseSettings(RecipeSection):
    """These have their defaults here, since a stored job may have none."""

    enabled: bool = True
    model: str = "facebook/dinov2-with-registers-small"
    # Multiplies the number of windows and steps that the head is fitted with.
    effort: float = Field(default=1.0, gt=0, le=8)


class ShapeSettings(RecipeSection):
    """These have their defaults here, since a stored job may have none."""

    model: str = "facebook/sam2.1-hiera-tiny"


class Recipe(RecipeSection):
    device: Annotated[str, Field(pattern=DEVICE_NAME), AnyCase]
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], AnyCase]
    proposer: ProposerSettings
    embedder: EmbedderSettings
    captioner: CaptionerSettings
    mining: MiningSettings
    prompts: dict[str, Annotated[Texts, Field(min_length=1)]]
    cameras: dict[str, Camera]
    deciding: DecidingSettings
    dataset: DatasetSettings
    hand_over: HandOverSettings = HandOverSettings()
    dense: DenseSettings = DenseSettings()
    shapes: ShapeSettings = ShapeSettings()

    @model_validator(mode="after")
    def _hand_over_can_be_decided(self) -> Self:
        if self.hands_over and self.deciding.method != "fused":
            raise ValueError("hand_over needs deciding.method: fused")
        return self

    @property
    def hands_over(self) -> bool:
        return self.hand_over.enabled is True

    @property
    def fits_dense(self) -> bool:
        """The cosine filter is a published method, and stays as it was published."""
        return self.dense.enabled and self.deciding.method == "fused"

    def on(self, device: str) -> Self:
        """A device that is named wins over the recipe's own."""
        return self if device == "auto" else self.model_copy(update={"device": device})

    @property
    def models(self) -> list[str]:
        return [name for name in (self.proposer.model, self.embedder.model, self.captioner.model) if name]


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}


def load_recipe(name: StrPath = "default") -> Recipe:
    """Load a shipped recipe by name, or a YAML file."""
    path = _find(os.fspath(name), Path())
    try:
        return Recipe.model_validate(_settings(path, []))
    except ValidationError as invalid:
        problems = [
            f"{'.'.join(map(str, error['loc'])) or 'the recipe'}: {error['msg'].removeprefix('Value error, ')}"
            + (f", not '{error['input']}'" if isinstance(error["input"], str) else "")
            for error in invalid.errors()
        ]
        raise InputError(f"{path}: " + "; ".join(problems[:5]) + ".") from None


def recipe_of(given: Recipe | StrPath | None) -> Recipe:
    """What the public functions take: a recipe, its name or its file, or nothing for the default."""
    return given if isinstance(given, Recipe) else load_recipe(given or "default")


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


def _known_keys(values: Any, section: type[RecipeSection], path: Path, prefix: str) -> dict[str, Any]:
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
        if isinstance(kind, type) and issubclass(kind, RecipeSection):
            value = _known_keys(value, kind, path, f"{prefix}{key}.")
        elif Camera in get_args(kind) and isinstance(value, dict):
            value = {name: _known_keys(camera, Camera, path, f"{key}.{name}.") for name, camera in value.items()}
        known[key] = {} if value is None and key in ("prompts", "cameras") else value
    return known


def _nearest_key(key: str, section: type[RecipeSection]) -> str:
    if key == "fps":
        return "The frame rate is set on the command line, with --fps."
    for name, field in Recipe.model_fields.items():
        if key in getattr(field.annotation, "model_fields", ()):
            return f"Did you mean '{name}.{key}'?"
    return suggest(key, [*section.model_fields, *(["based_on"] if section is Recipe else [])])


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Read a model's path from the recipe's own folder, wherever the command is run."""
    for name in ("proposer", "embedder", "captioner", "dense", "shapes"):
        for key in ("model", "python", "weights"):
            value = settings.get(name, {}).get(key)
            if isinstance(value, str) and value:
                path = folder.absolute() / os.path.expanduser(value)
                if value.startswith((".", "~")) or path.exists():
                    settings[name][key] = str(path)
