"""Time predictions relative to a reference model, which varies little between machines.

One unit is the time of timm's mobilenetv2_100 at 1×3×256×256, in float32, on one thread of ONNX
Runtime. Its measurements are interleaved with each model's. Requires the `train` extra.

    python benchmarks/relative_latency.py DATA [MODEL...] [--sam]

DATA contains osd-dev, mattes-dev and davis-dev. `--sam` also times SAM 2.1 tiny, with
`transformers`.
"""

import argparse
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
from PIL import Image

from depthsal import Predictor, Tracker
from depthsal.io.pairing.samples import find_samples
from depthsal.speed import load_demo_frame

REPEAT_COUNT = 27


def create_reference_call():
    """Return a function that runs the reference model once."""
    import onnxruntime  # after depthsal, which disables its telemetry

    image = torch.randn(1, 3, 256, 256)
    network = timm.create_model("mobilenetv2_100").eval()
    for layer in network.modules():  # as in trained weights; the export would drop zero biases
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(layer.bias, std=0.1)
    program = torch.onnx.export(network, (image,), input_names=["x"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return partial(session.run, None, {"x": image.numpy()})


def measure_cpu_seconds(call):
    """Return the CPU time of `call`, after a warm-up call that evicts other data from caches."""
    call()
    start = time.process_time()
    call()
    return time.process_time() - start


def measure_relative_time(reference_call, calls) -> float:
    """Return the median time of `calls` divided by that of `reference_call`, interleaving both."""
    timings = [(measure_cpu_seconds(reference_call), measure_cpu_seconds(call)) for call in calls]
    reference_times, call_times = zip(*timings, strict=True)
    return median(call_times) / median(reference_times)


def create_tracking_calls(predictor, rgb, depth, get_output):
    """Return calls that each track the next frame of a panning camera and apply `get_output`."""
    shifts = [*range(0, 24, 3), *range(24, 0, -3)]
    frames = cycle([[np.roll(x, shift, axis=1) for x in (rgb, depth)] for shift in shifts])
    tracker = Tracker(predictor)
    return [lambda: get_output(tracker(*next(frames), depth_scale=1000))] * REPEAT_COUNT


def create_clip_calls(predictor, frames):
    """Return calls that each cut out the next of `frames`. With its warm-up, each consumes two."""
    tracker, remaining_frames = Tracker(predictor), iter(frames)
    return [lambda: tracker(next(remaining_frames)).cutout()] * (len(frames) // 2)


def create_click_call(result):
    """Return a call that applies a point prompt at the centre of `result`'s first object."""
    y, x = np.median(np.argwhere(result.objects[0].mask), axis=0)
    return lambda: result.select(point=(x, y)).objects


def create_workloads(predictor, data_directory: Path):
    """Return the calls to time, by title. Objects are those of every second frame of osd-dev."""
    rgb, depth = load_demo_frame()
    wide = [
        np.asarray(Image.fromarray(x).resize((854, 480), Image.Resampling.NEAREST))
        for x in (rgb, depth)
    ]
    tabletop_frames = [
        [np.asarray(Image.open(path)) for path in (sample.image, sample.depth)]
        for sample in find_samples(data_directory / "osd-dev", labels=True)[::2]
    ]
    images = (Image.open(sample.image) for sample in find_samples(data_directory / "mattes-dev"))
    portraits = [np.asarray(image) for image in images if 1066 <= min(image.size) <= 1068]
    predict = partial(predictor, depth_scale=1000)
    clips = [
        [np.asarray(Image.open(path)) for path in sorted(directory.iterdir())]
        for directory in sorted((data_directory / "davis-dev").glob("*/RGB"))
    ]
    return {
        "Saliency map, 640×480": [lambda: predictor(rgb, depth).saliency > 0.5] * REPEAT_COUNT,
        "All objects": [lambda f=f: predict(*f, all_objects=True).objects for f in tabletop_frames],
        "Point prompt": [create_click_call(predict(*f, no_refine=True)) for f in tabletop_frames],
        "Cut-out": [lambda: predict(rgb, depth).cutout()] * 9,
        "Blur": [lambda: predict(rgb, depth).blur()] * 9,
        "Cut-out of a 1600×1068 portrait": [lambda p=p: predictor(p).cutout() for p in portraits],
        "Tracked objects, 854×480": create_tracking_calls(predictor, *wide, lambda r: r.objects),
        "Tracked cut-out, davis-dev": [
            call for clip in clips for call in create_clip_calls(predictor, clip)
        ],
        "Tracked cut-out": create_tracking_calls(predictor, *wide, lambda r: r.cutout()),
    }


def create_sam_call():
    """Return a call that runs SAM 2.1 tiny on a preprocessed image and one point, in PyTorch."""
    from transformers import Sam2Model

    torch.set_num_threads(1)
    model = Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny").eval()
    image, point = torch.randn(1, 3, 1024, 1024), torch.full((1, 1, 1, 2), 500.0)
    return torch.inference_mode()(lambda: model(image, input_points=point))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", default=["accurate", "fast"])
    parser.add_argument("--sam", action="store_true")
    options, reference_call = parser.parse_args(), create_reference_call()
    unit_seconds = median(measure_cpu_seconds(reference_call) for _ in range(REPEAT_COUNT))
    print(f"One unit is {1e3 * unit_seconds:.2f} ms.")
    for name in options.models:
        for title, calls in create_workloads(Predictor(name, threads=1), options.data).items():
            print(f"{name}: {title}: {measure_relative_time(reference_call, calls):.2f} units")
    if options.sam:
        units = measure_relative_time(reference_call, [create_sam_call()] * 2)
        print(f"SAM 2.1 tiny, one point prompt: {units:.0f} units")


if __name__ == "__main__":
    main()
