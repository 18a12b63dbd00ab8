"""Untidy models convert, and broken ones are refused with their cause."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from onnx2trt_layers import ConversionError, UsageError, convert
from onnx2trt_layers.frontend.tensors import read_tensor
from onnx2trt_layers.limits import MAX_NESTING
from onnx2trt_layers.passes.order import load_model
from tests.support.files import parse, save
from tests.support.graphs import Graph
from tests.support.harness import check, refusal

X = np.linspace(-2, 3, 6, dtype=np.float32).reshape(2, 3)
W = np.cos(np.arange(15, dtype=np.float32)).reshape(3, 5)
FEEDS = [{"x": X}]
RIGHT = [[np.tanh(X @ W)]]


def layer(inputs="float[2,3] x", outputs="float[2,5] y", more="", **options):
    return parse(
        f"({inputs}) => ({outputs}) {{ p = MatMul(x, w) y = Tanh(p) {more} }}", w=W, **options
    )


def with_functions(call, **bodies):
    header = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    texts = (f"{header} {name} (a) => (b) {{ {body} }}" for name, body in bodies.items())
    return parse(f"(float[2,3] x) => (float[2,3] y) {{ {call} }} {' '.join(texts)}")


@pytest.mark.parametrize(
    "model",
    [
        layer(inputs="float[2,3] x, float[3,5] w"),
        layer(outputs="float[7] y"),
        layer(more="dead = my.Unknown(p)"),
    ],
    ids=["weights as inputs", "stale output shape", "unused unknown node"],
)
def test_harmless_untidiness(model):
    assert "onnxruntime 1" in convert(model).report.accuracy.reference
    check(model, FEEDS, expected=RIGHT, build=False)


def test_order_names_and_spelling_do_not_matter(tmp_path):
    model = layer(inputs="float[n,3] x, bool[4] spare")
    model.graph.node.reverse()
    model.graph.initializer.append(model.graph.initializer[0])
    model.graph.initializer.add(name="broken but unused", data_type=1, dims=[9])
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.opset_import.add(domain="ai.onnx", version=9)
    for node in model.graph.node:
        node.name, node.domain = "同じ name", "ai.onnx"
    report = convert(save(model, tmp_path, "mein Modell (ü).onnx")).report
    assert "onnxruntime 1" in report.accuracy.reference
    assert [port.name for port in report.inputs] == ["x", "spare"]


def test_a_long_reversed_chain():
    steps = [f"t{i + 1} = Transpose(t{i})" for i in reversed(range(2001))]
    model = parse(f"(float[2,3] t0) => (float[3,2] t2001) {{ {' '.join(steps)} }}")
    check(model, [{"t0": X}], expected=[[X.T]])


def test_outputs_that_are_inputs_constants_or_repeated():
    outputs = "float[2,5] y, float[2,3] x, float[2,5] p, float[3,5] w, int64[2] s, float[2,5] y"
    report = convert(layer(outputs=outputs, more="s = Shape(p)")).report
    assert [port.name for port in report.outputs] == ["y", "x", "p", "w", "s"]


def test_a_model_without_inputs():
    check(parse("() => (float[3,5] y) { y = Neg(w) }", w=W), [{}], expected=[[-W]])


def test_a_function_whose_domain_is_not_imported():
    model = with_functions("h = my.F(x) y = my.F(h)", F="s = Sin(a) b = Sub(s, a)")
    del model.opset_import[1]
    check(model, FEEDS)


@pytest.mark.parametrize(("byte", "shown"), [(b"\xe9", "\\xe9"), (b"\0", "\\x00")])
def test_names_that_are_not_text_are_escaped(byte, shown):
    text = "(float[Qn,3] Qa, float[Qn,3] Qb) => (float[Qn,3] Qy) { [Qnode] Qy = Sub(Qa, Qb) }"
    proto = onnx.ModelProto.FromString(parse(text).SerializeToString().replace(b"Q", byte))
    before = proto.SerializeToString()
    report = convert(proto).report
    assert [port.name for port in (*report.inputs, *report.outputs)] == [shown + c for c in "aby"]
    assert proto.SerializeToString() == before


def test_attributes_without_a_type():
    model = parse(
        "(float[2,3] x) => (float[3,2] y) { t = Transpose<perm=[1,0]>(x) y = Elu<alpha=2.0>(t) }"
    )
    for node in model.graph.node:
        node.attribute[0].ClearField("type")
    check(model, FEEDS, expected=[[np.where(X < 0, 2 * np.expm1(X), X).T]])


def _zip(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, b"content")
    return buffer.getvalue()


def _as_text(form):
    return onnx.serialization.registry.get(form).serialize_proto(layer())


WHOLE = layer().SerializeToString()
OTHER_FILES = {
    "is empty": b"",
    "truncated": WHOLE[:60],
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "PyTorch checkpoint": _zip("net/data.pkl"),
    "zip archive": _zip("net.onnx"),
    "pickle": pickle.dumps({}),
    "gzip": gzip.compress(WHOLE, mtime=0),
    "tar archive": tarfile.TarInfo("net.onnx").tobuf(),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\x14\0",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    ".ort format": b"\x14\0\0\0ORTM\0\0",
    "safetensors": b'\x08\x01\0\0\0\0\0\0{"w": {}}',
    "GGUF": b"GGUF\x03\0\0\0",
    "HTML page": b"\n<!DOCTYPE html><title>404</title>",
    "a JSON file": b'{"error": "Entry not found"}',
    "a text file": b"Invalid username or password.",
    "format='json'": _as_text("json"),
    "format='textproto'": _as_text("textproto"),
    "format='onnxtxt'": onnx.printer.to_text(layer()).encode(),
    "single ONNX tensor": numpy_helper.from_array(W, "w").SerializeToString(),
    "filled with zeros": bytes(5000),
    "not an ONNX model": bytes(range(255, 0, -1)),
}


@pytest.mark.parametrize("cause", OTHER_FILES)
def test_other_files_are_named(cause):
    assert cause in refusal(OTHER_FILES[cause])


def test_an_engine_is_named():
    assert "a TensorRT engine" in refusal(convert(layer(), verify=False).plan)


def test_every_truncation_is_refused():
    needed = len(WHOLE) - len(layer().opset_import[1].SerializeToString()) - 2
    for length in range(3, needed):
        assert "truncated" in refusal(WHOLE[:length])


def test_a_file_over_2_gib_is_not_read(tmp_path):
    with (tmp_path / "big.onnx").open("wb") as file:
        file.write(WHOLE)
        file.truncate(2**31)
    assert "weights as external data" in refusal(tmp_path / "big.onnx")


def test_a_folder_points_to_the_model_in_it(tmp_path):
    save(layer(), tmp_path, "encoder.onnx")
    with pytest.raises(UsageError, match=r"is a folder.*encoder\.onnx"):
        load_model(tmp_path)


def _weights(model):
    return model.graph.initializer[0]


def _sparse(model, dims, indices):
    model.graph.ClearField("initializer")
    values = numpy_helper.from_array(np.float32([2, -3]), "w")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), dims)
    model.graph.sparse_initializer.append(tensor)


FAULTS = {
    "imports no ONNX opset": lambda m: m.ClearField("opset_import"),
    "uses opset 400": lambda m: setattr(m.opset_import[0], "version", 400),
    "uses opset 0": lambda m: setattr(m.opset_import[0], "version", 0),
    "has no outputs": lambda m: m.graph.ClearField("output"),
    "has no name": lambda m: m.graph.input.add(),
    "input 'x' is declared twice": lambda m: m.graph.input.append(m.graph.input[0]),
    "'w' is defined twice": lambda m: m.graph.initializer.append(numpy_helper.from_array(-W, "w")),
    "both write 'y'": lambda m: m.graph.node.add(op_type="Neg", input=["x"], output=["y"]),
    "'w', an output of": lambda m: m.graph.node.add(op_type="Neg", input=["x"], output=["w"]),
    "cycle through": lambda m: m.graph.node[0].input.append("y"),
    "'lost' is used, but no": lambda m: m.graph.node[0].input.append("lost"),
    "'a' of node 'Tanh:y' is given twice": lambda m: m.graph.node[1].attribute.extend(
        [AttributeProto(name="a", type=2, i=1)] * 2
    ),
    "60 bytes where 120 are needed": lambda m: _weights(m).dims.append(2),
    "60 bytes where 30 are needed": lambda m: setattr(_weights(m), "data_type", 10),
    "60 bytes where 8 are needed": lambda m: setattr(_weights(m), "data_type", TensorProto.INT4),
    "negative size": lambda m: _weights(m).dims.append(-1),
    "does not fit its data": lambda m: _weights(m).ClearField("raw_data"),
    "unknown element type 77": lambda m: setattr(_weights(m), "data_type", 77),
    "indices that do not fit": lambda m: _sparse(m, [3, 5], [1, 15]),
    "is too large": lambda m: _sparse(m, [3, 2**40], [1, 2]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_faults_are_named(cause):
    model = layer()
    FAULTS[cause](model)
    assert cause in refusal(model)


@pytest.mark.parametrize("indices", [[1, 13], [[0, 1], [2, 3]]])
def test_sparse_weights(indices):
    model, dense = layer(), np.zeros((3, 5), np.float32)
    _sparse(model, [3, 5], indices)
    dense[0, 1], dense[2, 3] = 2, -3
    check(model, FEEDS, expected=[[np.tanh(X @ dense)]])


@pytest.mark.parametrize("data", [{"raw_data": b"\0\2"}, {"int32_data": [0, 2], "raw_data": b""}])
def test_any_nonzero_byte_is_true(data):
    tensor = TensorProto(data_type=TensorProto.BOOL, dims=[2], **data)
    assert read_tensor(tensor, None).tobytes() == b"\0\1"


def test_functions_that_call_each_other():
    assert "calls itself" in refusal(
        with_functions("y = my.F(x)", F="b = my.G(a)", G="b = my.F(a)")
    )


@pytest.mark.parametrize(
    ("depth", "body", "cause"),
    [
        (30, "h = my.F{0}(a) b = my.F{0}(h)", "it has 1073741824 nodes"),
        (2000, "b = my.F{0}(a)", f"nested more than {MAX_NESTING} deep"),
    ],
)
def test_functions_that_expand_too_far(depth, body, cause):
    bodies = {f"F{level + 1}": body.format(level) for level in range(depth)}
    assert cause in refusal(with_functions(f"y = my.F{depth}(x)", F0="b = Sin(a)", **bodies))


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200])
def test_subgraphs_nested_too_deeply(depth):
    model = layer()
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
        graph.name = "inner"
    for source in (model, model.SerializeToString()):
        with pytest.raises(ConversionError, match="nested more than"):
            load_model(source)


def test_a_shortcut_comes_before_the_longer_branch():
    g = Graph()
    x, kernel = g.input((1, 2, 4, 4)), g.const(g.data((2, 2, 1, 1)))
    longer = g.op("Conv", g.op("Relu", g.op("Conv", x, kernel)), kernel)
    model, _ = g.finish(g.op("Add", longer, g.op("Conv", x, kernel)))
    labels = [node.label for node in load_model(model).graph.nodes]
    assert labels == ["Conv_3", "Conv_0", "Relu_1", "Conv_2", "Add_4"]


def test_a_program_that_pytorch_exported():
    class Program:
        model_proto = property(lambda self: parse("(float[2] x) => (y) { y = Relu(x) }"))

    assert [node.operator for node in load_model(Program()).graph.nodes] == ["Relu"]


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("Module", r"export\(module.eval\(\), example_inputs, dynamo=True"),
        ("ScriptModule", "dynamo=False"),
        ("ExportedProgram", r"export\(program"),
    ],
)
def test_a_pytorch_module_is_told_how_to_be_exported(kind, advice):
    mine = type("Net", (type(kind, (), {"__module__": "torch.nn"}),), {})
    with pytest.raises(UsageError, match=f"not Net. Export it first.*{advice}"):
        load_model(mine())
