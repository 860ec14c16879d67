"""Loading through transformers, from a folder and nothing else."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError

from labelfactory.core.errors import InputError
from labelfactory.models.weights import require_filled

transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def from_folder(loader: Any, folder: Path, **options: Any) -> Any:
    try:
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The model in {folder} cannot be loaded: {cause}") from None


def load_model(loader: Any, folder: Path, is_used: Callable[[str], bool] = lambda _: True, **options: Any) -> Any:
    """Refuse it unless the checkpoint fills each weight whose name `is_used`."""
    model, report = from_folder(loader, folder, output_loading_info=True, ignore_mismatched_sizes=True, **options)
    names = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    require_filled(folder, [name for name in names if is_used(name)])
    return model


def require_model_type(folder: Path, wanted: str, *also: str) -> None:
    found = from_folder(transformers.AutoConfig, folder).model_type
    if found not in (wanted, *also):
        raise InputError(f"The model in {folder} is of the kind '{found}', and the recipe needs '{wanted}' there.")
