"""The guide's commands and its program give onnxruntime's text."""

import re
import shlex
import shutil
import subprocess
import wave
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

import onnx2trt_layers as o2t
from benchmarks.speech import SAMPLE_RATE, piper_inputs
from models.catalog import CACHE
from models.examples.encoder_decoder import text_for
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import ShapeRequest
from tests.models.test_real_models import path_of
from tests.support.files import ROOT, command

GUIDE = (ROOT / "docs/encoder-decoders.md").read_text()
PARTS = "encoder_model", "decoder_model_merged"


def test_the_guide_shows_the_program():
    assert (ROOT / "models/examples/encoder_decoder.py").read_text() in GUIDE


def line_of_guide(start, name):
    (line,) = (x for x in re.findall(f"^(?:{start}) .*", GUIDE, re.M) if f" {name}" in x)
    return shlex.split(line)


def speak(file):
    voice = onnxruntime.InferenceSession(path_of("piper"))
    sound = voice.run(None, piper_inputs("helo, mai neim iz sam.", scales=(0, 1.3, 0)))[0].ravel()
    sound = np.interp(np.arange(0, sound.size, SAMPLE_RATE / 16000), range(sound.size), sound)
    with wave.open(file, "wb") as written:
        written.setparams((1, 2, 16000, 0, "NONE", ""))
        written.writeframes((sound * 32767).astype("<i2").tobytes())


@pytest.fixture(params=["whisper", "t5"])
def case(request, monkeypatch):
    """Fetches a model as the guide says, and gives its folder and what the program is given."""
    pytest.importorskip("transformers")
    CACHE.mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(CACHE)
    if not any((folder := CACHE / request.param).rglob(f"{PARTS[1]}.onnx")):
        words = line_of_guide("hf|optimum-cli", folder.name)
        if not shutil.which(words[0]):
            pytest.skip(f"needs {words[0]}")
        subprocess.run(words, check=True)
    given = line_of_guide("python", folder.name)[-1]
    if given.endswith(".wav") and not (CACHE / given).exists():
        speak(given)
    return folder, given


def in_onnxruntime(folder, part):
    session = onnxruntime.InferenceSession(next(folder.rglob(f"{part}.onnx")))
    names = [each.name for each in session.get_outputs()]
    return SimpleNamespace(
        inputs=session.get_inputs(),
        run=lambda feeds: dict(zip(names, session.run(names, feeds), strict=True)),
    )


@pytest.mark.models
def test_the_program_gives_sensible_text_in_onnxruntime(case):
    text = text_for(*case, *(in_onnxruntime(case[0], part) for part in PARTS))
    assert {"whisper": "my name", "t5": "Das Haus ist"}[case[0].name] in text


@pytest.mark.models
def test_the_encoder_in_fp16_does_not_overflow_on_real_input(case):
    encoder, decoder = (in_onnxruntime(case[0], part) for part in PARTS)
    options = Options(
        settings=Settings("fp16"), profiles=(ShapeRequest.of(shapes={"batch_size": 1}),)
    )
    lowered = steps.lower(steps.load(next(case[0].rglob(f"{PARTS[0]}.onnx")), options))
    simulated = SimpleNamespace(inputs=encoder.inputs, run=lowered.replay)
    assert text_for(*case, simulated, decoder) == text_for(*case, encoder, decoder)


@pytest.mark.models
@pytest.mark.gpu
def test_engines_in_fp16_give_the_same_text(case):
    folder = case[0]
    result = command(*line_of_guide("convert", folder.name))
    assert result.exit_code == 0, result.stderr
    text = text_for(*case, *(o2t.load_engine(folder / f"{part}.engine") for part in PARTS))
    assert text == text_for(*case, *(in_onnxruntime(folder, part) for part in PARTS))
