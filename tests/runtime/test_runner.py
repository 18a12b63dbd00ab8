import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.target import cuda
from tests.converters.nn.test_recurrent import recurrent
from tests.support.files import parse
from tests.support.harness import check

pytestmark = pytest.mark.gpu
X = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module")
def engine():
    model = parse("(float[N,3] x) => (float[3,N] y) { t = Transpose(x) y = Add(t, t) }")
    return o2t.convert(model, max_shapes={"x": (64, 3)}, verify=False)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"z": X}, "no input 'z'"),
        ({"x": X.astype(np.float64)}, "must be float32, not float64"),
        ({"x": np.zeros((65, 3), "f")}, "has the shape 65x3, but the engine takes 1x3 to 64x3"),
        ({"x": X[0]}, "has the shape 3,"),
    ],
)
def test_wrong_inputs_leave_it_usable(engine, feeds, cause):
    with pytest.raises(o2t.UsageError, match=cause):
        engine.run(feeds)
    np.testing.assert_array_equal(engine.run([X])["y"], 2 * X.T)


def test_a_plan_that_tensorrt_refuses_says_what_to_do(engine):
    with pytest.raises(o2t.EngineError, match="convert the model again here"):
        o2t.load_engine(b"?" + engine.plan[1:]).run([X])


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_changing_shapes_and_values(engine, cuda_graph):
    for step, rows in enumerate([2, 2, 2, 2, 4, 4, 4, 2, 2, 2]):
        x = X[::-1][:rows] + step
        np.testing.assert_array_equal(engine.run([x], cuda_graph=cuda_graph)["y"], 2 * x.T)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_gpu_arrays_on_the_callers_stream(engine, torch, cuda_graph):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x, kept = torch.tensor(X, device="cuda"), []
        for _ in range(6):
            x += 1
            kept.append(
                torch.from_dlpack(engine.run([x], stream=stream, cuda_graph=cuda_graph)["y"])
            )
        for step, y in enumerate(kept, 1):
            np.testing.assert_array_equal(y.cpu().numpy(), 2 * (X + step).T)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_callers_stream_may_be_destroyed_after_the_call(engine, torch, cuda_graph):
    kept, mine = [], o2t.to_gpu(X.T)
    for rows in (4, 4, 4, 2, 3):
        stream, x = cuda.Stream(), o2t.to_gpu(X[:rows])
        kept.append((x, engine.run([x], stream=stream.handle, cuda_graph=cuda_graph)["y"]))
        engine.run([X], stream=stream.handle, outputs={"y": mine})
        del stream
    for x, y in kept:
        assert y.__cuda_array_interface__["stream"] > cuda.LEGACY_STREAM
        for copy in (
            y.numpy(),
            torch.from_dlpack(y).cpu(),
            torch.as_tensor(y, device="cuda").cpu(),
        ):
            np.testing.assert_array_equal(copy, 2 * x.numpy().T)
    np.testing.assert_array_equal(mine.numpy(), 2 * X.T)


def test_the_caller_may_record_a_run_in_a_cuda_graph(engine, torch):
    x, y = torch.tensor(X, device="cuda"), torch.zeros(3, 4, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    engine.run([x], stream=stream, outputs={"y": y}, cuda_graph=True)
    engine.run([x], stream=stream, outputs={"y": y})
    with torch.cuda.graph(graph, stream=stream):
        engine.run([x], stream=stream, outputs={"y": y})
    x += 1
    graph.replay()
    np.testing.assert_array_equal(y.cpu(), 2 * (X + 1).T)
    np.testing.assert_array_equal(engine.run([X[:2]])["y"], 2 * X[:2].T)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_context_takes_the_memory_of_the_shapes_that_it_has_met(cuda_graph):
    body = "{ t = Transpose(x) p = MatMul(x, t) s = Softmax(p) q = MatMul(s, s) y = MatMul(q, x) }"
    wide = o2t.convert(parse(f"(float[N,3] x) => (y) {body}"), max_shapes={"N": 4096}, verify=False)
    sizes = []
    for rows in (8, 8, 8, 2048, 2048, 8):
        x = np.ones((rows, 3), np.float32)
        np.testing.assert_allclose(wide.run([x], cuda_graph=cuda_graph)["y"], x, rtol=1e-2)
        sizes.append(wide._runner.thread.latest[cuda_graph]._scratch.size)
    assert 2 * sizes[0] < sizes[3] == sizes[5]


@pytest.fixture
def always_by_shape(monkeypatch):
    monkeypatch.setattr("onnx2trt_layers.runtime.runner._LITTLE_MEMORY", -1)


@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.usefixtures("always_by_shape")
def test_a_run_that_needs_no_memory_does_not_spoil_the_next(cuda_graph):
    model = parse("(float[N] x) => (y) { n = Neg(x) y = ReduceSum(n) }")
    engine = o2t.convert(model, min_shapes={"N": 0}, verify=False)
    for size in (3, 0, 5, 0, 2):
        assert engine.run([np.ones(size, np.float32)], cuda_graph=cuda_graph)["y"] == -size


@pytest.mark.usefixtures("always_by_shape")
def test_tensorrt_keeps_the_memory_of_an_engine_with_a_loop():
    check(*recurrent("GRU", [(3, 1), (2, 4)], ["bias", "fed"]))


@pytest.mark.usefixtures("always_by_shape")
def test_tensorrt_keeps_the_memory_of_an_engine_with_a_conditional():
    text = """(float[N,3] x, bool asked) => (y) { y = If(asked) <
        then_branch = a () => (float[N,3] p) { p = Abs(x) },
        else_branch = b () => (float[N,3] q) { q = Neg(x) }> }"""
    engine = o2t.convert(parse(text), verify=False)
    np.testing.assert_array_equal(engine.run([X, np.False_])["y"], -X)
    assert engine._runner.thread.latest[False]._scratch is None


def test_gpu_arrays_are_not_copied(engine, torch):
    x = torch.tensor(X, device="cuda")
    y = engine.run({"x": x})["y"]
    assert engine._runner.thread.latest[False].execution.get_tensor_address("x") == x.data_ptr()
    assert torch.from_dlpack(y).data_ptr() == y.__cuda_array_interface__["data"][0]
    np.testing.assert_array_equal(y.numpy(), 2 * X.T)


def test_cuda_array_interface_both_ways(engine):
    cupy = pytest.importorskip("cupy")
    array = cupy.asarray(X)

    class OnlyTheInterface:
        __cuda_array_interface__ = array.__cuda_array_interface__

    np.testing.assert_array_equal(
        cupy.asarray(engine.run([OnlyTheInterface()])["y"]).get(), 2 * X.T
    )


def test_an_output_feeds_another_engine(engine):
    cupy = pytest.importorskip("cupy")

    once = engine.run([cupy.asarray(X[:3])])["y"]
    np.testing.assert_array_equal(engine.run([once])["y"].numpy(), 4 * X[:3])


def test_unaligned_strided_and_mistyped_gpu_arrays(engine, torch):
    x = torch.tensor(X, device="cuda")
    np.testing.assert_array_equal(engine.run([x[1:]])["y"].numpy(), 2 * X[1:].T)
    np.testing.assert_array_equal(engine.run([x.cpu()])["y"], 2 * X.T)
    with pytest.raises(o2t.UsageError, match="not contiguous"):
        engine.run([x[::2]])
    with pytest.raises(o2t.UsageError, match="must be float32 on the GPU"):
        engine.run([x.half()])


def test_memory_is_steady_over_10000_calls(engine, monkeypatch):
    """Counts this process's own buffers: other tests share the GPU, and its free memory."""
    live, real = {}, cuda.DeviceBuffer

    class Counted(real):
        def __init__(self, size):
            super().__init__(size)
            live[id(self)] = self.size

        def __del__(self):
            live.pop(id(self), None)

    monkeypatch.setattr(cuda, "DeviceBuffer", Counted)
    fresh = o2t.load_engine(engine.plan)
    for call in range(10_000):
        fresh.run([np.ones((1 + call // 10 % 64, 3), np.float32)])
    assert sum(live.values()) == 2 * 64 * 3 * 4


@pytest.mark.parametrize("offset", [0, 1])
def test_outputs_go_into_the_callers_arrays(engine, torch, offset):
    mine = torch.zeros(13, device="cuda")[offset : offset + 12].view(3, 4)
    for factor in (1, 2, 3):
        assert engine.run([X * factor], outputs={"y": mine}, cuda_graph=True)["y"] is mine
        np.testing.assert_array_equal(mine.cpu(), 2 * factor * X.T)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("z", lambda: o2t.to_gpu(X.T), "no output 'z'"),
        ("y", lambda: X.T.copy(), "must be on the GPU"),
        ("y", lambda: o2t.to_gpu(X), r"must be float32\[3, 4\], not float32\[4, 3\]"),
        ("y", lambda: o2t.to_gpu(X.T.astype("e")), "not float16"),
    ],
)
def test_arrays_that_do_not_fit_an_output(engine, name, make, cause):
    with pytest.raises(o2t.UsageError, match=cause):
        engine.run([o2t.to_gpu(X)], outputs={name: make()})
