"""The work that the manual leaves to a person, simulated from the true boxes of rendered conveyors."""

import json
import re
import tempfile
from pathlib import Path

import av
import cv2
from footage import write_video
from PIL import Image
from reviewing import answer, queue_of

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.core.stored import write_stored
from labelfactory.demo.conveyor import FPS, render_conveyor
from labelfactory.demo.parts import PARTS
from labelfactory.formats import coco
from labelfactory.labeling.templates.cutting import crop_file, save_crop
from labelfactory.labeling.templates.folder import FRAMES_FILE
from labelfactory.labeling.templates.picked import PickedBox, PickedFrame, PickedFrames, read_picked
from labelfactory.media.sources import MediaFile
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.round_trip import export_for_review, import_review
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, take_in


def film(video, seconds, seed):
    render_conveyor(Path(video), truth_of(video), seconds, seed)


def film_in_dim_light(video, seconds, seed):
    """As a cheaper camera would see it at night: dark, blue and soft."""
    film(video, seconds, seed)
    with av.open(video) as container:
        frames = [frame.to_ndarray(format="rgb24") * [0.25, 0.3, 0.5] for frame in container.decode(video=0)]
    soft = [cv2.GaussianBlur(own, (0, 0), 2).astype("uint8") for own in frames]
    write_video(Path(video), list(map(Image.fromarray, soft)), FPS)


def truth_of(video):
    return Path("truth", f"{Path(video).name}.json")


def parts_on(video, index):
    """The class id and the corners of each true part."""
    boxes = json.loads(truth_of(video).read_text())["annotations"]
    return [(box["category_id"] - 1, _corners(box)) for box in boxes if box["image_id"] == index]


def _corners(box):
    left, top, width, height = box["bbox"]
    return left, top, left + width, top + height


def pick(video, indices, out):
    """Save complete frames as `templates pick` does, and mark them in the truth so that they are not scored."""
    frames, truth = read_picked(out), json.loads(truth_of(video).read_text())
    with tempfile.TemporaryDirectory() as scratch, Footage(Path(scratch)) as footage:
        (source,) = take_in([MediaFile(video.name, video.absolute())], {}, Path(scratch), [], SILENT)
        for index in indices:
            picture, boxes = footage.picture(source, index), []
            for class_id, corners in parts_on(video, index):
                path, content = crop_file(picture, corners, video.name, out / PARTS[class_id])
                save_crop(path, content)
                boxes.append(PickedBox(name=PARTS[class_id], corners=corners, crop=path.name))
            frames.append(PickedFrame(digest=source.digest, index=index, boxes=boxes, complete_for=sorted(PARTS)))
            truth["images"][index]["template_source"] = True
    truth_of(video).write_text(json.dumps(truth))
    write_stored(out / FRAMES_FILE, PickedFrames(frames=frames))


def verdicts_on(queue):
    content, verdicts = json.loads(queue.read_text()), {}
    frames = {image["id"]: (image["file_name"], image["frame_index"]) for image in content["images"]}
    for box in content["annotations"]:
        own, parts = Boxes([_corners(box)]).xyxy, parts_on(*frames[box["image_id"]])
        names = (PARTS[class_id] for class_id, corners in parts if iou(own, Boxes([corners]).xyxy).max() >= 0.5)
        verdicts[box["box_id"]] = next(names, "reject")
    return verdicts


def review(folder):
    """Judge one queue, and have the run learn, as it does when the App is closed."""
    queue_of(run := Run.open(folder), size=4)
    answer(run, verdicts_on(run.folder / "queue.json"))
    learn(run)


def fill_in(queue, table):
    table.write_text("box_id,verdict\n" + "".join(f"{key},{own}\n" for key, own in verdicts_on(queue).items()))


def correct(sent, out):
    """Put the true boxes on the frames of a `review export`."""
    content, boxes = json.loads(sent.read_text()), []
    for image in content["images"]:
        video, index = re.fullmatch(r"(.*)_frame_(\d+)\.jpg", image["file_name"]).groups()
        for class_id, corners in parts_on(video, int(index)):
            boxes.append(coco.annotation(len(boxes) + 1, image["id"], class_id, corners))
    out.write_text(json.dumps(content | {"annotations": boxes, "categories": coco.categories(PARTS)}))


def label_next(folder):
    """Complete the frames that the run asks for, and have it learn."""
    with tempfile.TemporaryDirectory() as scratch:
        export_for_review(folder, "coco", scratch, size=6)
        correct(Path(scratch, "annotations.json"), labels := Path(scratch, "corrected.json"))
        import_review(folder, labels, checked=True)
    learn(folder)
