import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers import toolkit
from onnx2trt_layers.diagnosis.isolation import Crash
from onnx2trt_layers.errors import NeedsConstant
from onnx2trt_layers.runtime.bundle_steps import Bound, OutOfBounds
from tests.support.faults import residual_model, wrong_slope
from tests.support.files import parse


def raised(function, *args, **options):
    with pytest.raises(o2t.Error) as caught:
        function(*args, **options)
    return caught.value


MAKERS = {
    o2t.Error: lambda: o2t.Error("plain"),
    o2t.UsageError: lambda: raised(o2t.convert, residual_model(), precision="fp3"),
    o2t.EngineError: lambda: raised(o2t.load_engine, b"no plan"),
    o2t.ConversionError: lambda: raised(o2t.convert, parse("(float[2] x) => (y) { y = my.Op(x) }")),
    o2t.AccuracyError: lambda: raised(o2t.convert, residual_model(), converters=[wrong_slope]),
    o2t.Unsupported: lambda: o2t.Unsupported("a reason", hint="A hint"),
    toolkit.Invalid: lambda: toolkit.Invalid("a reason"),
}
INTERNAL = [
    NeedsConstant("a reason", frozenset("x")),
    OutOfBounds(Bound("n", "n/ruler", 1, 0, 2, 4), 9),
    Crash(-11),
]


def test_every_public_error_is_tried():
    public = [getattr(module, name) for module in (o2t, toolkit) for name in module.__all__]
    assert {x for x in public if isinstance(x, type) and issubclass(x, Exception)} == set(MAKERS)


@pytest.mark.parametrize("kind", [*MAKERS, *INTERNAL], ids=repr)
def test_an_error_survives_pickling(kind):
    error = MAKERS[kind]() if isinstance(kind, type) else kind
    error.add_note("A note.")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_an_accuracy_error_leaves_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        error = pool.submit(o2t.convert, residual_model(), converters=[wrong_slope]).exception()
    assert isinstance(error, o2t.AccuracyError)
    assert error.report.diagnosis.cause == "mapping"
    assert set(error.report.failing_inputs) == {"x"}
