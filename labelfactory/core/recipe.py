"""The settings of a run. Their defaults are in recipes/default.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from labelfactory.core.devices import DEVICE_NAME


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


AnyCase, OneOrMore = BeforeValidator(_lower), BeforeValidator(_listed)
Texts = Annotated[list[Annotated[str, Field(pattern=r"\S")]], OneOrMore]
Region = tuple[float, float, float, float]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ProposerSettings(Settings):
    kind: Annotated[Literal["owlvit", "owlv2", "grounding-dino", "mm-grounding-dino", "glip"], AnyCase]
    model: str
    tiling: Annotated[Literal["auto", "off"], AnyCase]
    python: str | None = None
    weights: str | None = None


class EmbedderSettings(Settings):
    model: str
    crop_size: int | None = Field(None, ge=28, le=1024)


class CaptionerSettings(Settings):
    model: str | None = None
    questions: Texts


class MiningSettings(Settings):
    vocabulary: bool
    words: Texts


class Camera(Settings):
    paths: Texts = Field(min_length=1)
    roi: Region | None = None

    @model_validator(mode="after")
    def _roi_has_area(self) -> Self:
        if self.roi and not (0 <= self.roi[0] < self.roi[2] and 0 <= self.roi[1] < self.roi[3]):
            raise ValueError("roi is [left, top, right, bottom], from 0, with left before right and top before bottom")
        return self


class DecidingSettings(Settings):
    method: Annotated[Literal["fused", "cosine"], AnyCase]
    strictness: float = Field(ge=-1, le=1)
    tracks: bool
    min_cosine: float | None = Field(None, ge=-1, le=1)


class DatasetSettings(Settings):
    val_share: float = Field(ge=0, le=0.5)
    near_duplicates: Annotated[Literal["drop", "keep"], AnyCase]
    doubtful: Annotated[Literal["mask", "hold"], AnyCase]
    max_images: int | None = Field(None, ge=1)
    max_size: int | None = Field(None, ge=32)

    def bounded(self, max_images: int | None, max_size: int | None) -> Self:
        """Return these settings with any bound that is given here in place of their own."""
        bounds = {"max_images": max_images or self.max_images, "max_size": max_size or self.max_size}
        return self.model_validate(self.model_dump() | bounds)


class HandOverSettings(Settings):
    """These have their defaults here, since a stored job may have none."""

    enabled: bool = False
    sample: int = Field(default=600, ge=10)
    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, ge=1)
    checks: int = Field(default=3, ge=1, le=32)
    min_agreement: float = Field(default=0.8, gt=0, le=1)


class Recipe(Settings):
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

    @model_validator(mode="after")
    def _hand_over_can_be_decided(self) -> Self:
        if self.hand_over.enabled and self.deciding.method != "fused":
            raise ValueError("hand_over needs deciding.method: fused")
        return self

    def on(self, device: str) -> Self:
        """A device that is named wins over the recipe's own."""
        return self if device == "auto" else self.model_copy(update={"device": device})

    @property
    def models(self) -> list[str]:
        return [name for name in (self.proposer.model, self.embedder.model, self.captioner.model) if name]
