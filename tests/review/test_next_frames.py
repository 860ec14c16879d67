"""Which frames are asked for, where no scene stands out."""

from decided import ACCEPTED, DOUBTFUL, decided_run, write_photos
from footage import numbered, write_video
from reviewing import draw

from labelfactory.review.next_frames import next_frames

BOX, OTHER = (10, 10, 40, 40), (60, 10, 90, 40)


def test_a_frame_with_a_class_that_has_few_examples_comes_first_and_says_so(tmp_path):
    write_photos(tmp_path / "media", [f"{number}.png" for number in range(8)])
    run = decided_run(tmp_path, lambda name, _: [(BOX, int(name == "5.png"), ACCEPTED)], ("gear", "nut"))
    for left in range(0, 150, 10):
        draw(run, 0, (left, 60, left + 8, 70), 0)
    (first,) = next_frames(run.decisions(), 1)
    assert (first.source, first.reason) == ("5.png", "may show nut, which has 1 example")


def test_the_frames_of_a_video_are_not_all_taken_from_the_few_seconds_with_the_most_doubt(tmp_path):
    write_video(tmp_path / "media" / "belt.mp4", [numbered(index * 37) for index in range(40)], rate=2)
    run = decided_run(tmp_path, lambda _, index: [(BOX, 0, ACCEPTED)] + [(OTHER, 0, DOUBTFUL)] * (index < 6))
    indices = [own.index for own in next_frames(run.decisions(), 6)]
    assert indices[0] < 6
    assert sum(index < 6 for index in indices) <= 3
