from itertools import permutations

import numpy as np
import pytest
from helpers import PORTRAIT_BOX
from media_files import (
    FACE_SIDE,
    create_heads,
    generate_visitor_paths,
    get_box_centers,
    get_face_boxes,
    render_frame,
)
from PIL import Image

from fastpls import MultiFaceTracker, PoseResult, PoseTracker, detect_faces

HEADS = create_heads()
SMALL_FRAME = (192, 160)
CENTER = (96, 80)


def collect_ids(tracker, paths, heads=HEADS, *, pass_boxes=False):
    """Track a clip of {person: center}. Return the id of each person in each frame, if any."""
    ids = {}
    for centers in paths:
        frame = render_frame((heads[person], center) for person, center in centers.items())
        boxes = get_face_boxes([center for center in centers.values() if center[0] < 470])
        result = tracker.update(frame, boxes if pass_boxes else None)
        for center, track_id in zip(get_box_centers(result.boxes), result.track_ids, strict=True):
            distances = {person: np.hypot(*(center - c)) for person, c in centers.items()}
            person = min(reversed(distances), key=distances.get)  # The last is in front.
            assert distances[person] < FACE_SIDE / 2
            ids.setdefault(person, []).append(int(track_id))
    return ids


def assert_one_id_for_each_person(ids, person_count):
    assert [len(set(values)) for values in ids.values()] == [1] * person_count
    assert len({values[0] for values in ids.values()}) == person_count


def render_person(person):
    return render_frame([] if person is None else [(HEADS[person], CENTER)], SMALL_FRAME)


def detect_center(frame):
    return get_face_boxes([CENTER])


@pytest.mark.parametrize("pass_boxes", [False, True])
@pytest.mark.parametrize("heads", [HEADS, HEADS[:1] * 4], ids=["different", "identical"])
def test_each_person_has_one_id_when_one_leaves_and_another_enters(pretrained, heads, pass_boxes):
    tracker = MultiFaceTracker(pretrained)
    ids = collect_ids(tracker, generate_visitor_paths(), heads, pass_boxes=pass_boxes)
    assert_one_id_for_each_person(ids, 4)
    assert (len(ids[0]), len(ids[1])) == (50, 50)
    assert min(len(ids[2]), len(ids[3])) >= 8


@pytest.mark.parametrize("people", [(0, 1), (2, 0)])
def test_ids_survive_a_crossing(pretrained, people):
    centers = ([(100 + 7 * index, 150), (380 - 7 * index, 160)] for index in range(40))
    paths = (dict(zip(people, pair, strict=True)) for pair in centers)
    ids = collect_ids(MultiFaceTracker(pretrained), paths)
    assert_one_id_for_each_person(ids, 2)
    assert min(map(len, ids.values())) >= 22


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize(("first", "second"), list(permutations(range(3), 2)))
def test_another_person_at_the_same_position_gets_a_new_id(pretrained, first, second, gap):
    tracker = MultiFaceTracker(pretrained, detect_center)
    people = [first] * 3 + [None] * gap + [second] * 3
    ids = [tracker.update(render_person(person)).track_ids.tolist() for person in people]
    assert ids == [[0]] * 3 + [[]] * gap + [[1]] * 3


class FrontalEstimator:
    """Reports a confident frontal face in every box."""

    def estimate(self, image, boxes, *, bgr):
        zeros = np.zeros((len(boxes), 3))
        return PoseResult(zeros, boxes, np.ones(len(boxes)), zeros[:, 0], states=zeros)

    def track(self, image, previous, *, bgr):
        return self.estimate(image, previous.boxes, bgr=bgr)


def test_id_does_not_pass_through_a_dissolve_at_constant_pose():
    tracker = MultiFaceTracker(FrontalEstimator(), detect_center)
    first, second = (Image.fromarray(render_person(person)) for person in (0, 2))
    results = [tracker.update(Image.blend(first, second, a)) for a in np.linspace(0, 1, 25)]
    assert (results[0].track_ids.tolist(), results[-1].track_ids.tolist()) == ([0], [1])


@pytest.mark.parametrize(("seconds", "expected"), [(0.9, 0), (1.1, 1)])
def test_hidden_face_keeps_its_id_until_the_timeout(pretrained, seconds, expected):
    tracker = MultiFaceTracker(pretrained, detect_center)
    for time, person in [(100, 0), (100.5, None), (100 + seconds, 0)]:
        result = tracker.update(render_person(person), timestamp=time)
    assert result.track_ids.tolist() == [expected]


def test_id_survives_rotation_zoom_noise_and_lighting(pretrained):
    tracker, rng = MultiFaceTracker(pretrained), np.random.default_rng(0)
    image = Image.fromarray(render_person(0)).convert("L")
    for phase in np.linspace(0, 2 * np.pi, 40):
        margin = 8 * (1 - np.cos(phase))
        region = (margin, margin, image.width - margin, image.height - margin)
        moved = image.rotate(25 * np.sin(phase), Image.Resampling.BILINEAR).resize(
            image.size, box=region
        )
        frame = np.asarray(moved) * rng.uniform(0.7, 1) + rng.normal(0, 4, image.size[::-1])
        assert tracker.update(frame).track_ids.tolist() == [0]


def test_detector_runs_at_its_interval_and_receives_rgb(pretrained):
    frame, received = render_person(0), []

    def detect(image):
        received.append(np.array_equal(image, frame))
        return detect_center(image)

    tracker = MultiFaceTracker(pretrained, detect)
    for index in range(21):
        tracker.update(frame[..., ::-1], timestamp=index / 50, bgr=True)
    assert received == [True] * 3


def test_given_boxes_are_the_only_faces(pretrained):
    centers = [(100, 100), (300, 200)]
    frame, boxes = render_frame(zip(HEADS, centers, strict=False)), get_face_boxes(centers)
    tracker = MultiFaceTracker(pretrained, detector=None)
    steps = [None, boxes[[0, 0]], None, boxes[1], [], boxes[::-1]]
    ids = [tracker.update(frame, step).track_ids.tolist() for step in steps]
    assert ids == [[], [0], [0], [1], [], [0, 1]]


def test_empty_result_has_the_usual_shapes(pretrained):
    result = MultiFaceTracker(pretrained).update(render_person(None))
    assert (result.angles.shape, result.boxes.shape) == ((0, 3), (0, 4))
    assert result.track_ids.dtype.kind == "i"


def test_modifying_a_result_does_not_affect_the_tracker(pretrained):
    tracker, frame = MultiFaceTracker(pretrained, detect_center), render_person(0)
    for _ in range(3):
        result = tracker.update(frame)
        assert result.track_ids.tolist() == [0]
        result.boxes[:] = result.angles[:] = result.track_ids[:] = 999


def test_invalid_arguments(pretrained):
    for name, value in [
        ("smoothing", 2),
        ("timeout", 0),
        ("detection_interval", -1),
        ("detector", 1),
    ]:
        with pytest.raises(ValueError, match=name):
            MultiFaceTracker(pretrained, **{name: value})
    tracker, frame = MultiFaceTracker(pretrained, detect_center), render_person(0)
    tracker.update(frame, timestamp=5)
    for timestamp in (4, np.nan):
        with pytest.raises(ValueError, match="timestamp"):
            tracker.update(frame, timestamp=timestamp)
    with pytest.raises(ValueError, match="box"):
        tracker.update(frame, (900, 900, 9, 9))
    assert tracker.update(frame).track_ids.tolist() == [0]


def test_pose_tracker_follows_loses_and_redetects(pretrained, portrait):
    tracker = PoseTracker(pretrained, detect_faces, patience=1)
    start = [tracker.update(portrait, box) for box in (PORTRAIT_BOX, None, None)][-1].boxes[0, 0]
    for shift in range(12, 121, 12):
        result = tracker.update(np.roll(portrait, shift, axis=1))
        assert result.boxes[0, 0] - start == pytest.approx(shift, abs=6)
    for _ in range(2):
        assert tracker.update(np.zeros_like(portrait)) is None
        assert tracker.lost
    assert tracker.update(portrait).boxes[0, 0] == pytest.approx(start, abs=10)
    assert not tracker.lost


@pytest.mark.parametrize(("detector", "last_ids"), [(None, None), (detect_center, [1])])
def test_pose_tracker_reports_a_change_of_person(pretrained, detector, last_ids):
    tracker = PoseTracker(pretrained, detector, patience=1)
    tracker.update(render_person(0), get_face_boxes([CENTER]))
    results = [tracker.update(render_person(person)) for person in (None, 0, 1, 1, 1)]
    ids = [None if result is None else result.track_ids.tolist() for result in results]
    assert ids == [None, [0], None, None, last_ids]


def test_smoothing_reduces_jitter(pretrained, portrait):
    frames = portrait[:256, :350, 1] + np.random.default_rng(0).normal(0, 15, (30, 256, 350))

    def compute_jitter(smoothing):
        tracker = PoseTracker(pretrained, lambda frame: PORTRAIT_BOX, smoothing=smoothing)
        return np.abs(np.diff([tracker.update(frame).angles for frame in frames], axis=0)).mean()

    assert compute_jitter(0.8) < compute_jitter(0) / 2
