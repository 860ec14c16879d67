"""A live count of a camera on loopback, on a clock that moves on by a second with each frame that is read."""

import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import onnx
from PIL import Image
from rtsp import camera

from labelfactory.core.files import file_digest
from labelfactory.core.stored import write_stored
from labelfactory.detector.card import MODEL_NAME, DetectorCard, Preprocessing
from labelfactory.media import live as reading
from labelfactory.pipeline import live as watching
from labelfactory.quality.evaluation import Score
from labelfactory.training.history import History

SIZE, SIDE, LINE = (128, 32), 16, "65,0,65,32"
# The pictures repeat after so many, and a part crosses the line half way through them.
LOOP = 10


def belt_pictures():
    pictures = [Image.new("RGB", SIZE) for _ in range(LOOP)]
    for number, picture in enumerate(pictures):
        for left in (6 * number - 30, 6 * number + 30, 6 * number + 90):
            picture.paste("white", (left, 0, left + SIDE, SIZE[1]))
    return pictures


def bar_detector(folder):
    """A model that needs no training. It scores each place for a bar by how white that is."""
    count = SIZE[0] - SIDE + 1
    places = np.stack(np.broadcast_arrays(np.arange(count) + SIDE / 2, SIZE[1] / 2, SIDE, SIZE[1]))[None]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        bars (float[1, 3, {SIZE[1]}, {SIZE[0]}] images) => (float[1, 5, {count}] cells) {{
            means = AveragePool <kernel_shape = [{SIZE[1]}, {SIDE}]> (images)
            whiteness = ReduceMean <axes = [1], keepdims = 0> (means)
            power = Constant <value = float {{8}}> ()
            scores = Pow (whiteness, power)
            cells = Concat <axis = 1> (places, scores)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(places.astype(np.float32), "places"))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / MODEL_NAME)
    unscored = {"scored_against": "", "overall": Score(0, 0, 0, 0, 0, 0), "by_class": {}, "training": History()}
    untrained = {"dataset_fingerprint": "", "train_images": 0, "val_images": 0, "frames_seen": {}}
    card = DetectorCard(
        architecture="bars",
        classes=["bar"],
        preprocessing=Preprocessing(long_side=SIZE[0], tile_side=SIZE[0], part_side=SIZE[1]),
        threshold=0.75,
        model_digest=file_digest(folder / MODEL_NAME),
        **unscored | untrained,
    )
    write_stored(folder / "card.json", card)
    return folder


@contextmanager
def camera_with_outages(began, stretches):
    """Yield its address and the clock. It sends each of `stretches`, a range of seconds from `began`, and hangs up.

    No frame is dropped for want of time, since the clock waits for the count.
    """
    clock, due = SimpleNamespace(now=0.0), iter(stretches)
    clock.monotonic, clock.time = lambda: clock.now, lambda: began.timestamp() + clock.now
    in_time, offer = reading._in_time, reading.LiveSource._offer

    def played(stretch):
        yield from stretch
        # FFmpeg holds the last frames back until the stream ends. What is unread at the hanging up may be lost.
        while clock.now < stretch[-3]:
            time.sleep(0.02)

    def ticking(packets):
        seconds = iter(next(due, ()))
        for packet in packets:
            clock.now = float(next(seconds, clock.now)) if packet.size else clock.now
            yield packet

    def offer_in_turn(source, frame):
        deadline = time.monotonic() + 20
        while source._newest is not None and time.monotonic() < deadline:
            time.sleep(0.0005)
        offer(source, frame)

    with ExitStack() as stack:
        server = stack.enter_context(camera(belt_pictures(), "line:secret", 1, unpaced=map(played, stretches)))
        for owner, name, value in (
            (reading, "time", clock),
            (watching, "time", clock),
            (reading, "_FIRST_WAIT_S", 0.05),
            (reading, "_in_time", lambda packets, count: in_time(ticking(packets), count)),
            (reading.LiveSource, "_offer", offer_in_turn),
        ):
            stack.enter_context(patch.object(owner, name, value))
        yield f"rtsp://line:secret@{server.host}", clock
