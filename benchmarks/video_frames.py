"""A classification dataset of frames from the two fixed-camera clips.

The intervals are model-labelled, from contact sheets. The splits share scenes, so a model that is
trained on them is a workload for timing, and its metrics say nothing about accuracy.
"""

import csv
from pathlib import Path

import av

EVENT_LABELS = ("car", "hand")
# By clip and label: the start and end of each interval, in seconds.
INTERVALS = {
    "car-detection.mp4": {
        "car": [(5, 8), (15, 18.6), (25.6, 27.5)],
        "empty": [(0, 4), (9, 14), (19.5, 24.8), (28.2, 30)],
    },
    "bottle-detection.mp4": {
        "hand": [(6, 6.7), (12.1, 13.4), (16.1, 17.4), (22.8, 24.1), (28.2, 28.8), (35.5, 36.2)],
        "empty": [(0, 5.4), (7.6, 10.5), (18.5, 21.5), (25, 26.8), (32.4, 34.2), (37.2, 39.6)],
    },
}
FRAMES_PER_LABEL = 50  # of each clip
SPLIT_CYCLE = ("train", "eval", "train", "test", "train")


def write_frame_dataset(videos: Path, directory: Path) -> Path:
    """Write frames of the clips in `videos` and their manifest, and return the manifest's path."""
    rows = [("path", "label", "split")]
    for name, labels in INTERVALS.items():
        with av.open(videos / name) as container:
            frames = list(container.decode(video=0))
        for label, intervals in labels.items():
            matches = [f for f in frames if any(start <= f.time <= end for start, end in intervals)]
            for index in range(FRAMES_PER_LABEL):
                path = f"{Path(name).stem}-{label}-{index}.jpg"
                frame = matches[index * len(matches) // FRAMES_PER_LABEL]
                frame.to_image().save(directory / path, quality=92)
                rows.append((path, label, SPLIT_CYCLE[index % len(SPLIT_CYCLE)]))
    with (manifest := directory / "frames.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return manifest
