"""Versioned JSON files."""

import json
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from labelfactory.core.arrays import require_format
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.files import fingerprint, write_atomically

Stored = TypeVar("Stored", bound=BaseModel)


class KeepsKeys(BaseModel):
    """A model with a field whose name in the code is not its key in a file. See `stored_as`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Checksummed(BaseModel):
    """A model whose file cannot be made again, and so has a checksum by which any change is noticed."""

    # Files of earlier formats have none.
    checksum_from_format: ClassVar[int] = 1


def stored_as(key: str) -> Any:
    """A stored or printed key never changes, whatever the code comes to call it."""
    return Field(validation_alias=key, serialization_alias=key)


def read_stored(path: Path, kind: type[Stored], remedy: str = "Restore it from a copy.") -> Stored:
    """`kind` has a `format` field, whose default is the latest version. `remedy` is the advice for a damaged file."""
    try:
        stored = json.loads(path.read_bytes())
        require_format(path, stored["format"], kind.model_fields["format"].default)
        is_checked = issubclass(kind, Checksummed) and (
            "checksum" in stored or stored["format"] >= kind.checksum_from_format
        )
        if is_checked and stored.pop("checksum") != fingerprint(stored):
            raise ValueError
        return kind.model_validate(stored)
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(f"{path} is damaged, or was not written by labelfactory. {remedy}") from None


def write_stored(path: Path, content: BaseModel) -> None:
    # Pydantic's own writer refuses paths with bytes that are not UTF-8.
    stored = content.model_dump()
    if isinstance(content, Checksummed):
        stored["checksum"] = fingerprint(json.loads(json.dumps(stored, default=str)))  # As it will be read.
    write_atomically(path, json.dumps(stored, indent=1, default=str))
