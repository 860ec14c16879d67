"""Reading a YAML file that a person typed. Every scalar stays text, and a mistake is reported with its line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import read_text

MAX_YAML_MB = 1
# Aliases can make a small file unfold without end.
_MAX_VALUES = 200_000
_MAX_DEPTH = 8
_HASHED_WORD = re.compile(r" +#[^\s#]")
Form = TypeVar("Form", bound=BaseModel)
Place = tuple[str | int, ...]


def standard_key(typed: str) -> str:
    return re.sub(r"[-\s]+", "_", typed.strip().lower())


class YamlFile:
    def __init__(self, path: Path, fold_keys: bool = False) -> None:
        """With `fold_keys`, keys are read in any letter case, and with spaces or hyphens for underscores."""
        self.path, self._fold_keys, self._lines = path, fold_keys, dict[Place, int]()
        # Text pasted from a web page has no-break spaces, which look like YAML's and are not.
        text = read_text(path, MAX_YAML_MB).replace("\N{NO-BREAK SPACE}", " ")
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
            hint += " Put quotes around text that holds a colon." * ("mapping values" in str(error.problem))
            if error.context_mark and re.search("flow|quoted", str(error.context)):
                hint += f" Close the quote or bracket from line {error.context_mark.line + 1}."
            raise InputError(f"{path}, line {line}, is not valid YAML: {error.problem}.{hint}") from None
        except (yaml.YAMLError, RecursionError):
            raise InputError(f"{path} is not YAML. Save it as plain UTF-8 text.") from None
        self._text = text
        # Where text runs into something like #4, which YAML drops as a comment.
        self.cut_short: list[Place] = []
        self.content = None if root is None else self._as_text(root, (), iter(range(_MAX_VALUES)))

    def mistake(self, place: Place, message: str) -> InputError:
        """`place` is the keys and positions that lead to it."""
        line = next((self._lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in self._lines), 1)
        return InputError(f"{self.path}, line {line}: {message}")

    def validated(self, form: type[Form]) -> Form:
        try:
            return form.model_validate(self.content)
        except ValidationError as invalid:
            # A misspelt key is also a missing one, and the spelling is the cause.
            error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        key = next((part for part in reversed(error["loc"]) if isinstance(part, str)), "the file")
        if error["type"] == "extra_forbidden":
            schema = form.model_json_schema()
            keys = [name for own in (schema, *schema.get("$defs", {}).values()) for name in own.get("properties", ())]
            message = f"'{key}' does not belong here. " + ("Check its indent." if key in keys else suggest(key, keys))
        elif error["type"] == "missing":
            message = f"'{key}' is missing."
        elif error["type"] == "model_type":
            message = f"{key} needs lines of `key: value` here."
        else:
            given = f", not '{error['input']}'" if isinstance(error["input"], str) else ""
            message = f"{key}: {error['msg'].removeprefix('Value error, ')}{given}."
        raise self.mistake(error["loc"], message)

    def _as_text(self, node: yaml.Node, place: Place, budget: Iterator[int]) -> Any:
        """YAML would turn a class called `no` or `010` into something else."""
        if next(budget, None) is None or len(place) > _MAX_DEPTH:
            raise InputError(f"{self.path} unfolds past the limit of {_MAX_VALUES} values or {_MAX_DEPTH} levels.")
        self._lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            if not node.style and _HASHED_WORD.match(self._text, node.end_mark.index):
                self.cut_short.append(place)
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._as_text(item, (*place, at), budget) for at, item in enumerate(node.value)]
        mapping = {}
        for key, value in node.value:
            name = standard_key(key.value) if self._fold_keys and isinstance(key.value, str) else key.value
            if not isinstance(name, str) or name in mapping:
                raise InputError(
                    f"{self.path}, line {key.start_mark.line + 1}: this key is repeated, or is not plain text."
                )
            self._lines[*place, name] = key.start_mark.line + 1
            mapping[name] = self._as_text(value, (*place, name), budget)
        return mapping
