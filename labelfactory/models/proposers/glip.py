"""GLIP, spoken to in JSON lines. It needs an old torch and compiled mmcv, so it has its own environment."""

import base64
import io
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, cast

import numpy as np
from PIL import Image
from scipy.special import logit

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import ProposerSettings
from labelfactory.models.device import Device
from labelfactory.models.glip_environment import failure, start_worker
from labelfactory.models.proposers.base import NO_SIGN, Proposer, join_prompt_chunks

# A word piece is at least one character, so this many characters always fit GLIP's 256 tokens.
_CAPTION_CHARACTERS = 250
_EXIT_WITHIN_S = 10


class GlipProposer(Proposer):
    input_sides = (1333, 800)
    prompts_interact = True
    # mmdet's score is the root of a box's probability times its centredness, which start at 0.01 and a half.
    background_logit = float(logit(np.sqrt(0.01 * 0.5)))

    def __init__(self, settings: ProposerSettings, device: Device) -> None:
        super().__init__(batch=1)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = start_worker(settings, [settings.model, settings.weights or "", device.name], self._log)
        except InputError:
            self._log.close()
            raise
        self._reply()

    def close(self) -> None:
        if self._log.closed:
            return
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
        # A start-up script or a library may print before the worker has kept the output for itself.
        for line in cast(IO[bytes], self._process.stdout):
            with suppress(ValueError):
                if isinstance(reply := json.loads(line), dict):
                    return reply
        raise self._stopped()

    def _stopped(self) -> InputError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WITHIN_S)
        error = failure(self._process.returncode, self._log)
        self.close()
        return error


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
