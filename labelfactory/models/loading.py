"""Loading through transformers, from a folder and nothing else."""

from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError

from labelfactory.core.errors import InputError

transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def from_folder(loader: Any, folder: Path, **options: Any) -> Any:
    try:
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The model in {folder} cannot be loaded: {cause}") from None


def require_model_type(folder: Path, wanted: str) -> None:
    found = from_folder(transformers.AutoConfig, folder).model_type
    if found != wanted:
        raise InputError(f"The model in {folder} is of the kind '{found}', and the recipe needs '{wanted}' there.")
