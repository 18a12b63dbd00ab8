"""With no flags, real models take the sizes that people call them with."""

import numpy as np
import pytest

import onnx2trt_layers
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from tests.models.test_real_models import path_of

pytestmark = pytest.mark.models
PICTURES = {"detr": (800, 1333), "dinov2": (518, 518), "ppocr-det": (736, 1280)}


def both_ways_up(name):
    return [(1, 3, *PICTURES[name]), (1, 3, *PICTURES[name][::-1])]


def page(shape):
    """Lines of dark strokes on white: in plain noise a text detector finds nothing to compare."""
    rows, columns = np.indices(shape[2:])
    strokes = np.random.default_rng(0).random((shape[2] // 3 + 1, shape[3] // 3 + 1)) < 0.4
    ink = strokes[rows // 3, columns // 3] & (rows % 80 > 55) & (columns % 300 > 40)
    return np.broadcast_to(np.where(ink, -1, 1), shape).astype(np.float32)


def assert_close(got, expected):
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    print(f"{expected.shape}: relative L2 {error:.1e}")
    assert got.shape == expected.shape
    assert error < 2e-2


@pytest.mark.parametrize("name", PICTURES)
def test_the_usual_pictures_are_in_range(name):
    profiles = steps.lower(steps.load(path_of(name), Options())).profiles
    for shape in both_ways_up(name):
        assert any(ends.holds(shape) for each in profiles for ends in each.shapes.values())


@pytest.mark.gpu
@pytest.mark.parametrize("name", PICTURES)
def test_the_usual_pictures_run(name):
    engine = onnx2trt_layers.convert(path_of(name), verify=False)
    model = load_model(path_of(name))
    reference = Reference(model)
    for shape in both_ways_up(name):
        feeds = {model.graph.inputs[0].name: page(shape)}
        outputs = engine.run(feeds)
        for output, expected in reference.run(feeds).items():
            assert_close(outputs[output], expected)


@pytest.mark.gpu
def test_whispers_decoder_takes_thirty_seconds_of_sound():
    path = path_of("whisper-merged-decoder")
    engine, model = onnx2trt_layers.convert(path, verify=False), load_model(path)
    reference, sound = Reference(model), np.random.default_rng(0).standard_normal((1, 1500, 384))
    pasts = [x.name for x in model.graph.inputs if x.name.startswith("past_key_values")]
    feeds = dict.fromkeys(pasts, np.zeros((1, 6, 0, 64), np.float32))
    feeds["encoder_hidden_states"] = sound.astype(np.float32)
    for tokens, has_past in (([50258, 50259, 50359, 50363], False), ([440], True)):
        feeds |= {"input_ids": np.int64([tokens]), "use_cache_branch": np.array([has_past])}
        expected = reference.run(feeds)
        assert_close(engine.run(feeds)["logits"], expected["logits"])
        feeds |= {name: expected[name.replace("past_key_values", "present")] for name in pasts}
