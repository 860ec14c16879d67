"""Label files of other tools. Each format is one module, which takes and gives `LabeledImage`."""

from labelfactory.formats import coco, voc
from labelfactory.formats.image import DatasetFormat
from labelfactory.formats.yolo_writing import YoloFormat

FORMATS: dict[str, DatasetFormat] = {
    "yolo": YoloFormat("box"),
    "yolo-seg": YoloFormat("polygon"),
    "yolo-obb": YoloFormat("oriented"),
    "coco": coco,
    "voc": voc,
}
