"""Measure whether track ids survive occlusion and re-entry, in synthetic clips.

Objects of ecssd-dev are cut out by their masks and moved over an image of a room, while the camera
pans back and forth. Each frame is a low-quality JPEG, without depth.
"""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from depthsal import Predictor, Tracker
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.io.masks import read_mask
from depthsal.io.pairing.samples import find_samples

FRAME_WIDTH = 480
FRAME_HEIGHT = 320
FRAME_COUNT = 48
CLIP_COUNT = 6
MAX_OBJECT_SIZE_PIXELS = 140
PAN_AMPLITUDE_PIXELS = 16
SCENARIOS = {
    "Passes behind a pillar": ([90, 390], [-200, -200], (170, 310)),
    "Leaves and returns": ([200, -110, -110, 200], [380, 380], None),
    "Crosses behind another": ([90, 390], [390, 90], None),
}
"""The x waypoints of the first and of the second object, and the x range of an occluder."""


def iterate_cutouts(data_directory: Path):
    """Yield RGBA images of compact objects that do not touch their image's border."""
    for sample in find_samples(data_directory / "ecssd-dev"):
        mask = read_mask(sample.mask)
        cutout = Image.open(sample.image).convert("RGB")
        cutout.putalpha(Image.fromarray(mask))
        cutout = cutout.crop(cutout.getbbox())
        touches_border = mask[[0, -1]].any() or mask[:, [0, -1]].any()
        if not touches_border and mask.sum() > 0.4 * max(cutout.size) ** 2:
            cutout.thumbnail((MAX_OBJECT_SIZE_PIXELS, MAX_OBJECT_SIZE_PIXELS))
            yield cutout


def render_clip(background: Image.Image, cutouts: list[Image.Image], scenario: str):
    """Yield each frame's JPEG bytes, its ground-truth labels and each object's visible fraction."""
    *trajectories, occluder = SCENARIOS[scenario]
    background = background.resize((FRAME_WIDTH + 2 * PAN_AMPLITUDE_PIXELS, FRAME_HEIGHT))
    areas = [(np.asarray(cutout)[..., 3] > 127).sum() for cutout in cutouts]
    for frame_index in range(FRAME_COUNT):
        image, labels = background.copy(), Image.new("L", background.size)
        for label, (cutout, waypoints) in enumerate(zip(cutouts, trajectories, strict=True), 1):
            x = np.interp(frame_index, np.linspace(0, FRAME_COUNT - 1, len(waypoints)), waypoints)
            left = round(x + PAN_AMPLITUDE_PIXELS - cutout.width / 2)
            corner = left, 100 + 30 * label - cutout.height // 4
            image.paste(cutout, corner, cutout)
            labels.paste(label, corner, cutout.getchannel("A").point(lambda a: 255 * (a > 127)))
        if occluder:
            left, right = np.add(occluder, PAN_AMPLITUDE_PIXELS).tolist()
            image.paste(background.crop((0, 0, right - left, FRAME_HEIGHT)).rotate(180), (left, 0))
            labels.paste(0, (left, 0, right, FRAME_HEIGHT))
        offset = round(PAN_AMPLITUDE_PIXELS * (1 + np.sin(frame_index / 6)))
        viewport, stream = (offset, 0, offset + FRAME_WIDTH, FRAME_HEIGHT), io.BytesIO()
        image.crop(viewport).save(stream, "JPEG", quality=40)
        ground_truth = np.asarray(labels.crop(viewport))
        visible_areas = np.bincount(ground_truth.ravel(), minlength=3)[1:]
        yield stream.getvalue(), ground_truth, visible_areas / areas


def evaluate_clip(predictor: Predictor, frames, use_box_prompt: bool) -> np.ndarray:
    """Return the first object's visible frames, detected frames, id switches and drift frames.

    In a drift frame, the mask with the object's first id lies mostly outside the object.
    """
    tracker, track_ids, visible_count, drift_count = Tracker(predictor), [], 0, 0
    for frame_index, (image, labels, visible_fractions) in enumerate(frames):
        result, target = tracker(image, no_refine=True, all_objects=not use_box_prompt), labels == 1
        if use_box_prompt and frame_index == 0:
            result = tracker.select(box=Image.fromarray(target).getbbox())
        if visible_fractions[0] > 0.7:
            visible_count += 1
            track_id = np.bincount(result.labels[target]).argmax()
            mask = result.labels == track_id
            if track_id and (mask & target).sum() > 0.5 * (mask | target).sum():
                track_ids.append(track_id)
        if track_ids and (track_mask := result.labels == track_ids[0]).any():
            drift_count += target[track_mask].mean() < 0.25
    switch_count = np.count_nonzero(np.diff(track_ids))
    return np.array([visible_count, len(track_ids), switch_count, drift_count])


def build_identity_table(data_directory: Path, predictor: Predictor) -> Table:
    room_paths = sorted((data_directory / "rooms" / "RGB").iterdir())[::37][:CLIP_COUNT]
    backgrounds = [Image.open(path).convert("RGB") for path in room_paths]
    cutouts, rows = iterate_cutouts(data_directory), []
    for scenario in SCENARIOS:
        clips = [
            list(render_clip(background, [next(cutouts), next(cutouts)], scenario))
            for background in backgrounds
        ]
        for title, use_box_prompt in [("box prompt", True), ("`all_objects`", False)]:
            totals = sum(evaluate_clip(predictor, clip, use_box_prompt) for clip in clips)
            visible_count, detected_count, *error_counts = totals
            recall = make_number_cell(detected_count / visible_count, ".0%")
            rows.append(
                [scenario, title, recall, *(make_number_cell(n, ".0f") for n in error_counts)]
            )
    headings = ["The object", "Selection", "Recall", "Identity switches", "Drift frames"]
    note = f"`{predictor.info.name}` on {CLIP_COUNT} synthetic clips of {FRAME_COUNT} frames a row."
    return Table("identities", "", note, [*map(Column, headings)], rows)
