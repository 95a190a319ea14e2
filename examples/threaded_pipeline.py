"""Head poses for a stream of frames, on several threads that share one model.

Usage: python examples/threaded_pipeline.py [VIDEO]

Without a video it pans across a sample portrait. Results are yielded in frame order, and only a
few frames are in memory at a time, so the source can be a camera.
"""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from fastpls import PoseEstimator, PoseResult, detect_faces


def estimate_poses(frames: Iterable[np.ndarray], n_workers: int = 2) -> Iterator[PoseResult]:
    model = PoseEstimator.pretrained()
    pending: deque[Future[PoseResult]] = deque()
    # The pool uses all cores, so limit BLAS to one thread.
    with threadpool_limits(1), ThreadPoolExecutor(n_workers) as pool:
        for frame in frames:
            pending.append(pool.submit(model.estimate, frame, detect_faces))
            if len(pending) > 2 * n_workers:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def read_frames() -> Iterator[np.ndarray]:
    if len(sys.argv) > 1:
        from fastpls.vision.video import Video

        with Video(sys.argv[1]) as video:
            yield from video
    else:
        from skimage.data import astronaut

        yield from (astronaut()[:256, left : left + 320] for left in range(0, 120, 10))


if __name__ == "__main__":
    for frame_index, result in enumerate(estimate_poses(read_frames())):
        faces = result[result.confidence >= 0.5]
        print(f"frame {frame_index}: yaw, pitch, roll {faces.angles.round(1).tolist()}")
