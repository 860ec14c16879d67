from decided import ACCEPTED, decided_run, write_photos
from PIL import ImageColor

from labelfactory.run.pictures import distinct_colour


def test_an_annotated_frame_has_a_colour_for_each_class(tmp_path):
    write_photos(tmp_path / "media", ["a.png"])
    run = decided_run(tmp_path, lambda *_: [((10, 20, 50, 60), 0, ACCEPTED), ((80, 20, 120, 60), 1, ACCEPTED)], "ab")
    ((_, frame),) = run.labels()
    edges = [frame.annotated().getpixel((5 * left + 1, 200)) for left in (10, 80)]
    assert edges == [ImageColor.getrgb(distinct_colour(class_id)) for class_id in (0, 1)]
