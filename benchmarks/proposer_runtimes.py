"""OWL-ViT's encoder under each CPU runtime and precision: its time a frame, and how far its answers move."""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from onnxruntime.quantization import quantize_dynamic

from benchmarks.harness import parser_for, required, table
from labelfactory.core.recipe import load_recipe
from labelfactory.detector.runtimes import load_runtime
from labelfactory.media.timeline import read_timeline
from labelfactory.media.video import VideoReader
from labelfactory.models.device import choose_device
from labelfactory.models.proposers import load_proposer


class Encoder(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.encoder(inputs_embeds=images).last_hidden_state


class Exported(torch.nn.Module):
    def __init__(self, infer) -> None:
        super().__init__()
        self.infer = infer

    def forward(self, inputs_embeds: torch.Tensor) -> SimpleNamespace:
        return SimpleNamespace(last_hidden_state=torch.tensor(self.infer(inputs_embeds.numpy())))


def main() -> None:
    video = required(parser_for(__doc__).parse_args().shared / "data/boxes/pets-people/media/pets09-s2l1.mp4")
    reader = VideoReader(video, read_timeline(video))
    frames, rows, exact = [reader.read(index) for index in range(0, 600, 75)], [], []

    def measure(name: str, proposer, setting_up: float = 0) -> None:
        proposer.propose(frames[:1], ["person"])
        started = time.perf_counter()
        logits = np.concatenate([boxes["logits"][:, 0] for boxes in proposer.propose(frames, ["person"])])
        seconds = (time.perf_counter() - started) / len(frames)
        exact.append(logits)
        best = np.argsort(-exact[0])[: 10 * len(frames)]
        rows.append([name, f"{seconds:.2f}", f"{setting_up:.0f}", f"{np.abs(logits - exact[0])[best].mean():.3f}"])

    plain = load_proposer(load_recipe().proposer, choose_device("cpu", "float32"))
    measure("torch, float32", plain)
    # Without the instructions for it, bfloat16 is emulated and far slower.
    if (fastest := choose_device("cpu", "auto")) != choose_device("cpu", "float32"):
        measure("torch, bfloat16", load_proposer(load_recipe().proposer, fastest))
    vision = plain._towers.vision_model
    for layer in vision.modules():
        vars(layer).pop("forward", None)  # Packed layers cannot be exported.
    measure("torch, float32, weights not packed", plain)
    tokens = torch.zeros(1, 1 + (frames[0].width // 32) * (frames[0].height // 32), vision.config.hidden_size)
    with tempfile.TemporaryDirectory() as folder:
        whole, small, started = Path(folder, "float32.onnx"), Path(folder, "int8.onnx"), time.perf_counter()
        torch.onnx.export(Encoder(vision.encoder).eval(), (tokens,), whole, input_names=["images"], dynamo=False)
        exporting = time.perf_counter() - started
        quantize_dynamic(whole, small, per_channel=True)
        for path, runtime in ((whole, "onnxruntime"), (whole, "openvino"), (small, "onnxruntime")):
            started = time.perf_counter()
            name, infer = load_runtime(path, runtime)
            vision.encoder = Exported(infer)
            measure(f"{name}, {path.stem} weights", plain, exporting + time.perf_counter() - started)
    table(["runtime", "s a frame", "s to convert and load", "mean change in the best boxes' logits"], rows)


if __name__ == "__main__":
    main()
