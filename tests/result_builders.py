"""Results and models with known outputs, which do not depend on the bundled weights."""

import base64
from dataclasses import replace

import numpy as np
import onnx
from PIL import Image

from depthsal.predictor import Result, ResultOptions
from depthsal.runtime.metadata import INSTANCE_HEAD_KEY, METADATA_KEY, InputSpec, ModelInfo
from depthsal.runtime.model import Model, Prediction
from depthsal.scene import Depth, Scene
from depthsal.segmentation.edits import ImageContext

RED = (220, 30, 30)
GREEN = (30, 200, 30)


def make_head_outputs(labels):
    """Return the output of a perfect instance head for `labels`."""
    one_hot = labels == np.arange(labels.max() + 1)[:, None, None]
    logits = np.where(labels > 0, 9, -9)
    channels = [[logits, logits, 0 * logits], one_hot * 4 / 3 / 2**0.5]
    return np.concatenate(channels).astype(np.float32)


class StubModel:
    """A model for which `segment` maps a scene to its saliency and labels. The default is empty."""

    is_large = True
    head_size = 8
    is_trained_on_default_data = False
    prompt_decoder = Model("accurate", 1, "cpu").prompt_decoder

    def __init__(self, segment=lambda scene: (np.zeros((8, 8)), None)):
        self.segment = segment

    def predict(self, scene, size=None):
        return make_prediction(scene, *self.segment(scene))

    def run_instance_head(self, prediction):
        return prediction.head_inputs["outputs"]


def make_prediction(scene, saliency, labels=None, **maps):
    """Return a prediction for `StubModel`. Without `labels`, its head detects no instance."""
    maps["saliency"] = np.asarray(saliency, np.float32)
    outputs = make_head_outputs(np.zeros((8, 8), int) if labels is None else labels)
    return Prediction(scene, maps, scene.depth is not None, {"outputs": outputs})


def wrap_prediction(prediction, threshold=0.5, model=None, refiner=None):
    return Result(ImageContext(prediction, model or StubModel()), refiner, ResultOptions(threshold))


def replace_scene(result, **changes):
    scene = replace(result.scene, **changes)
    has_depth = scene.depth is not None
    return wrap_prediction(replace(result._prediction, scene=scene, has_usable_depth=has_depth))


def make_scene(rgb, depth=None, **fields):
    if isinstance(depth, np.ndarray):
        depth = Depth(depth.astype(np.float32), "dark")
    return Scene(rgb.astype(np.uint8), depth, **fields)


def make_result(
    rgb, saliency, depth=None, threshold=0.5, labels=None, model=None, refiner=None, **scene_fields
):
    prediction = make_prediction(make_scene(rgb, depth, **scene_fields), saliency, labels)
    return wrap_prediction(prediction, threshold, model, refiner)


def draw_disc(shape, radius, shift=0.0):
    """Return the alpha of a disc. `radius` and `shift` are fractions of the height and width."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    dy, dx = rows + 0.5 - shape[0] / 2, columns + 0.5 - shape[1] * (0.5 + shift)
    return np.clip(radius * shape[0] - np.hypot(dy, dx) + 0.5, 0, 1)


def draw_hair(shape):
    """Return the alpha of an opaque body on the left, with a wide band of translucent strands."""
    strands = np.random.default_rng(0).uniform(0.1, 0.8, (shape[0], 1))
    x = np.arange(shape[1]) / shape[1]
    return np.where(x < 0.25, 1, strands * np.clip((0.7 - x) * 8, 0, 1))


def blend_colours(alpha, foreground=RED, background=GREEN):
    alpha = alpha[..., None]
    return np.rint(alpha * np.array(foreground) + (1 - alpha) * np.array(background))


def quantize_alpha(alpha):
    return np.rint(255 * alpha).astype(np.uint8)


def compute_iou(first, second):
    return (first & second).sum() / max(1, (first | second).sum())


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


TOY_HEAD = """
    <ir_version: 9, opset_import: ["" : 18]>
    head (float[1,3,64,64] rgb, float[1,2,64,64] depth, float[1,1,64,64] saliency,
          float[1,3,64,64] features) => (float[1,4,64,64] instances) {
        red, green, blue = Split <axis=1, num_outputs=3> (features)
        minimum = Min(red, green)
        yellowness = Sub(minimum, blue)
        threshold = Constant <value_float=0.6> ()
        is_yellow = Greater(yellowness, threshold)
        positive = Constant <value_float=9.0> ()
        negative = Neg(positive)
        logits = Where(is_yellow, positive, negative)
        vector = Cast <to=1> (is_yellow)
        zero = Sub(vector, vector)
        instances = Concat <axis=1> (logits, logits, zero, vector)
    }"""


def write_model(path, enhanced=False, abilities=(), head=True):
    """Write a model whose saliency is the inverse depth, or without depth the red pixels.

    Its instance head detects one object, the yellow pixels.
    """
    outputs = "float[1,1,64,64] saliency" + ", float[1,1,64,64] enhanced_depth_1" * enhanced
    outputs += ", float[1,3,64,64] features" * head
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        toy (float[1,3,64,64] rgb, float[1,2,64,64] depth) => ({outputs}) {{
            red, green, blue = Split <axis=1, num_outputs=3> (rgb)
            inverse_depth, present = Split <axis=1, num_outputs=2> (depth)
            threshold = Constant <value_float=0.3> ()
            redness = Sub(red, green)
            is_red = Greater(redness, threshold)
            by_colour = Cast <to=1> (is_red)
            has_depth = Cast <to=9> (present)
            saliency = Where(has_depth, inverse_depth, by_colour)
            enhanced_depth_1 = Sub(present, inverse_depth)
            features = Identity(rgb)
        }}""")
    inputs = InputSpec(resize="square", size=64, mean=(0, 0, 0), std=(1, 1, 1), encoding="nearness")
    info = ModelInfo(
        name="toy",
        parameters=0,
        inputs=inputs,
        training_data=[],
        licence="MIT",
        abilities=abilities,
    )
    encoded = base64.b64encode(onnx.parser.parse_model(TOY_HEAD).SerializeToString()).decode()
    entries = {METADATA_KEY: info.model_dump_json()} | (
        {INSTANCE_HEAD_KEY: encoded} if head else {}
    )
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, path)
    return path
