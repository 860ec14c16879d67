"""GLIP, spoken to in JSON lines. It needs an old torch and compiled mmcv, so it has its own environment."""

import base64
import io
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from PIL import Image
from scipy.special import logit

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import ProposerSettings
from labelfactory.models.device import Device
from labelfactory.models.proposers.base import NO_SIGN, Proposer, join_prompt_chunks

_WORKER = Path(__file__).with_name("glip_worker.py")
# A word piece is at least one character, so this many characters always fit GLIP's 256 tokens.
_CAPTION_CHARACTERS = 250
_HELP = "Set `proposer.python` in the recipe to the Python of an environment with mmdet; docs/models.md has the steps."


class GlipProposer(Proposer):
    input_sides = (1333, 800)
    prompts_interact = True

    def __init__(self, settings: ProposerSettings, device: Device) -> None:
        super().__init__(batch=1)
        if not settings.python:
            raise InputError(f"GLIP runs in an environment of its own. {_HELP}")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # Isolated, so that the worker's neighbours in this folder cannot shadow its imports.
        command = [settings.python, "-I", str(_WORKER), settings.model, settings.weights or "", device.name]
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            self._log.close()
            raise InputError(f"GLIP's Python, {settings.python}, cannot be run ({error.strerror}). {_HELP}") from None
        self._reply()

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()
        self._log.close()

    def _propose_batch(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[Boxes]:
        return [join_prompt_chunks([self._ask(image, phrases) for phrases in _chunks(prompts)]) for image in images]

    def _ask(self, image: Image.Image, phrases: list[str]) -> Boxes:
        picture = io.BytesIO()
        image.save(picture, "PNG", compress_level=1)
        request = {"png": base64.b64encode(picture.getvalue()).decode(), "phrases": phrases}
        pipe = cast(IO[bytes], self._process.stdin)
        with suppress(BrokenPipeError):  # `_reply` reports why the worker died.
            pipe.write(json.dumps(request).encode() + b"\n")
            pipe.flush()
        reply = self._reply()
        logits = np.full((len(reply["boxes"]), len(phrases)), NO_SIGN, np.float32)
        logits[np.arange(len(logits)), np.array(reply["phrases"], int)] = logit(
            np.clip(reply["scores"], 1e-5, 1 - 1e-5)
        )
        return Boxes(reply["boxes"], logits=logits)

    def _reply(self) -> Any:
        if line := cast(IO[bytes], self._process.stdout).readline():
            return json.loads(line)
        self._process.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.close()
        raise InputError(f"GLIP's process stopped: {last_words}\n{_HELP}")


def _chunks(prompts: Sequence[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    for prompt in prompts:
        # mmdet splits at full stops, and rewrites underscores and brackets.
        phrase = " ".join(re.findall(r"[^\W_]+", prompt.lower()))[: _CAPTION_CHARACTERS - 1] or "object"
        if sum(len(earlier) + 1 for earlier in chunk) + len(phrase) >= _CAPTION_CHARACTERS:
            yield chunk
            chunk = []
        chunk.append(phrase)
    yield chunk
