"""Reading a YOLO dataset's data.yaml."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, field_validator

from labelfactory.core.yaml_file import YamlFile


class DataYaml(BaseModel):
    names: dict[int, str]
    path: str | None = None
    train: list[str] = []
    val: list[str] = []

    @field_validator("names", mode="before")
    @classmethod
    def _by_number(cls, given: object) -> object:
        names = dict(enumerate(given)) if isinstance(given, list) else given
        if not names or not isinstance(names, dict):
            raise ValueError("give the class names as a list, or by number")
        if None in names.values():
            raise ValueError("one is empty. If it is called null, put quotes around it")
        return names

    @field_validator("train", "val", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> object:
        return [own for own in (given if isinstance(given, list) else [given]) if own]


def read_data_yaml(path: Path) -> DataYaml:
    file = YamlFile(path)
    content = file.validated(DataYaml)
    uses = Counter(content.names.values())
    for place in file.cut_short:
        if place[0] == "names" and uses[name := content.names[int(place[1])]] > 1:
            raise file.mistake(place, f"the # after '{name}' begins a comment. Put quotes around the whole name.")
    return content
