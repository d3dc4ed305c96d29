"""Create model-labelled instance masks for a dataset: DETR's boxes, segmented by SAM 2.1.

    pip install transformers
    python scripts/label_objects.py duts-train duts-objects --limit 3000

The output directory links to the images and their depth, and has `labels/`. Where the source has
saliency masks, those define the boundaries, and the models only assign their pixels to instances.
A person includes what they wear and hold. An interrupted run resumes where it stopped.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from transformers import DetrForObjectDetection, Sam2Config, Sam2Model

from depthsal.io.labels import IGNORE_LABEL
from depthsal.networks.exposure import IMAGENET_MEAN, IMAGENET_STD
from depthsal.ops.labels import grow_labels

DETECTOR, SEGMENTER = "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
INPUT_SIZE = 512
MIN_CONFIDENCE = 0.8
MIN_BOX_AREA_FRACTION = 0.004
MAX_BOX_COUNT = 12
IGNORED_CLASSES = {"dining table", "tie"}
WORN_OR_HELD_CLASSES = {
    *("backpack", "handbag", "umbrella", "cell phone", "remote", "book", "cup", "bottle"),
    *("wine glass", "baseball bat", "baseball glove", "tennis racket", "frisbee", "sports ball"),
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Emulated bf16 is many times slower than float32.
HAS_BF16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


def load_models():
    config = Sam2Config.from_pretrained(SEGMENTER)
    config.prompt_encoder_config.image_size = INPUT_SIZE
    config.vision_config.backbone_feature_sizes = [[INPUT_SIZE // s] * 2 for s in (4, 8, 16)]
    detector = DetrForObjectDetection.from_pretrained(DETECTOR, dtype=torch.float32)
    segmenter = Sam2Model.from_pretrained(SEGMENTER, config=config, dtype=torch.float32)
    return [m.eval().to(DEVICE, memory_format=torch.channels_last) for m in (detector, segmenter)]


def read_samples(paths):
    """For each image: its path, its pixels within `INPUT_SIZE`, and its saliency mask or None."""
    samples = []
    for path in paths:
        image, mask = Image.open(path).convert("RGB"), None
        image.thumbnail((INPUT_SIZE, INPUT_SIZE), Image.Resampling.BILINEAR)
        if (mask_path := path.parents[1] / "GT" / f"{path.stem}.png").exists():
            mask = np.asarray(Image.open(mask_path).convert("L").resize(image.size))
            mask = mask > mask.max() / 2
        samples.append((path, np.asarray(image), mask))
    return samples


def normalise_images(images):
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=DEVICE)
    return ((torch.from_numpy(np.stack(images)).to(DEVICE) / 255 - mean) / std).permute(0, 3, 1, 2)


def detect_objects(detector, images):
    """For each image, the (normalized box, class name) of its objects, most confident first."""
    padded = np.zeros((len(images), INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    valid = np.zeros(padded.shape[:3], np.uint8)
    for index, image in enumerate(images):
        height, width = (np.array(image.shape[:2]) * INPUT_SIZE / max(image.shape)).astype(int)
        padded[index, :height, :width] = cv2.resize(image, (int(width), int(height)))
        valid[index, :height, :width] = 1
    valid = torch.from_numpy(valid).to(DEVICE)
    outputs = detector(normalise_images(padded) * valid[:, None], pixel_mask=valid.long())
    scores, classes = outputs.logits.float().softmax(-1)[..., :-1].cpu().max(-1)
    centres, sizes = outputs.pred_boxes.float().cpu().split(2, -1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1).numpy()
    scores = (scores * (sizes.prod(-1) > MIN_BOX_AREA_FRACTION)).numpy()
    detections = []
    for index in range(len(images)):
        order = [q for q in np.argsort(-scores[index]) if scores[index, q] > MIN_CONFIDENCE]
        named = [(boxes[index, q], detector.config.id2label[int(classes[index, q])]) for q in order]
        detections.append([d for d in named if d[1] not in IGNORED_CLASSES][:MAX_BOX_COUNT])
    return detections


def segment_boxes(segmenter, images, detections):
    """For each image, the low-resolution logits (N, h, w) of its detections."""
    boxes = np.zeros((len(images), max(map(len, detections)), 4), np.float32)
    for index, objects in enumerate(detections):
        boxes[index, : len(objects)] = [box * INPUT_SIZE for box, _ in objects]
    pixels = normalise_images([cv2.resize(image, (INPUT_SIZE, INPUT_SIZE)) for image in images])
    prompts = torch.from_numpy(boxes).to(DEVICE)
    outputs = segmenter(pixels, input_boxes=prompts, multimask_output=False)
    return outputs.pred_masks[:, :, 0].float().cpu().numpy()


def is_carried(mask, person):
    """Whether `mask` touches `person` and lies mostly inside that person's bounding box."""
    left, top, width, height = cv2.boundingRect(person.view(np.uint8))
    touches = (cv2.dilate(mask.view(np.uint8), np.ones((7, 7))).view(bool) & person).any()
    return touches and mask[top : top + height, left : left + width].sum() > 0.5 * mask.sum()


def assign_labels(logits, detections, shape):
    """Label the masks from 1, with smaller ones on top. Duplicates are dropped."""
    masks, people, accessories = [], [], []
    for plane, (_, name) in zip(logits[: len(detections)], detections, strict=True):
        mask = cv2.resize(plane, shape[::-1]) > 0
        if all((mask & other).sum() < 0.6 * (mask | other).sum() for other in masks):
            masks.append(mask)
            people += [mask] * (name == "person")
            accessories += [mask] * (name in WORN_OR_HELD_CLASSES)
    for accessory in accessories:
        if owners := [person for person in people if is_carried(accessory, person)]:
            owners[0] |= accessory
            accessory[:] = False
    labels = np.zeros(shape, np.uint8)
    for label, mask in enumerate(sorted(masks, key=np.count_nonzero, reverse=True), 1):
        labels[mask] = label
    return labels


def fit_to_saliency(labels, salient, only_people):
    """Assign the salient pixels to the instances that lie mostly on them."""
    areas = np.bincount(labels.ravel())
    covered = np.bincount(labels[salient], minlength=len(areas)) > 0.5 * areas
    covered[0] = False
    own = covered[labels]
    if only_people and covered.sum() <= 1:
        return np.where(salient, len(areas), labels * ~own).astype(np.uint8)
    grown = grow_labels(labels * own * salient, salient, 60 if only_people else 12)
    rest = salient & (grown == 0)
    grown[rest] = len(areas) if rest.sum() > 0.5 * salient.sum() else IGNORE_LABEL
    return np.where(salient, grown, labels * ~own)


def needs_segmentation(detections, salient):
    """False where there is no box, or the only box is that of the saliency mask."""
    if salient is None or len(detections) != 1:
        return bool(detections)
    left, top, width, height = cv2.boundingRect(salient.view(np.uint8))
    corners = np.divide([left, top, left + width, top + height], salient.shape[::-1] * 2)
    return np.abs(corners - detections[0][0]).max() >= 0.1


def write_sample(path, labels, output_directory):
    name = f"{path.stem}.png"
    for file in (path, path.parents[1] / "depth" / name):
        if file.exists():
            link = output_directory / file.parent.name / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(file.resolve())
    (output_directory / "labels").mkdir(exist_ok=True)
    Image.fromarray(labels).save(output_directory / "labels" / name, compress_level=3)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--limit", type=int, help="Label this many, in a fixed random order.")
    parser.add_argument("--only-people", action="store_true", help="The masks show only people.")
    arguments = parser.parse_args()
    paths = sorted((arguments.dataset_directory / "RGB").iterdir())
    paths = np.random.default_rng(0).permutation(paths)[: arguments.limit]
    paths = [p for p in paths if not (arguments.output_directory / f"labels/{p.stem}.png").exists()]
    batch_size, workers = (32, 2) if DEVICE == "cuda" else (1, 0)
    detector, segmenter = load_models()
    for samples in DataLoader(paths, batch_size, num_workers=workers, collate_fn=read_samples):
        paths, images, masks = zip(*samples, strict=True)
        labels = [np.zeros(image.shape[:2], np.uint8) for image in images]
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_BF16):
            detections = detect_objects(detector, images)
            if arguments.only_people:
                detections = [[d for d in objects if d[1] == "person"] for objects in detections]
            pending = [i for i, mask in enumerate(masks) if needs_segmentation(detections[i], mask)]
            inputs = ([values[index] for index in pending] for values in (images, detections))
            logits = segment_boxes(segmenter, *inputs) if pending else []
        for index, planes in zip(pending, logits, strict=True):
            labels[index] = assign_labels(planes, detections[index], labels[index].shape)
        for path, instances, mask in zip(paths, labels, masks, strict=True):
            if mask is not None:
                instances = fit_to_saliency(instances, mask, arguments.only_people)
            write_sample(path, instances, arguments.output_directory)


if __name__ == "__main__":
    main()
