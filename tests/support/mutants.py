"""Damages models at random, and converts them in processes that may crash or hang."""

import os
import random
import resource
import traceback
from unittest import mock

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from benchmarks.workers import run_isolated
from onnx2trt_layers import AccuracyError, Error, convert
from onnx2trt_layers.errors import ConverterBug
from onnx2trt_layers.frontend.protos import all_graphs, all_nodes, all_tensors, copy_of

MEMORY_CAP = 4 * 2**30

_INTEGERS = (0, 1, -1, 2, -2, 3, 7, 100, -100, 2**16, 2**31 - 1, 2**31, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e9, 3e38, float("inf"), float("nan"))


def mutant(model, seed):
    """The bytes of `model` after one to three changes."""
    rng, model = random.Random(seed), copy_of(model)
    if seed % 4 == 0:
        return _with_damaged_bytes(bytearray(model.SerializeToString()), rng)
    for _ in range(rng.choice([1, 1, 2, 3])):
        rng.choice(_CHANGES)(model, rng)
    return model.SerializeToString()


def _with_damaged_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(content))
        flipped = content[at] ^ 1 << rng.randrange(8)
        content[at : at + 1] = rng.choice([[flipped]] * 6 + [[0], [255], [], [flipped] * 2])
    return bytes(content)


def _change_list(items, rng, values):
    at = rng.randrange(len(items) + 1)
    edit = rng.choice(["set", "set", "set", "insert", "delete", "fill"])
    if edit == "fill":
        items[:] = [rng.choice(values)] * len(items)
    else:
        items[at : at + (edit != "insert")] = [] if edit == "delete" else [rng.choice(values)]


def _change_attribute(model, rng):
    """Changes one that the node has, or adds one that it may have."""
    node = rng.choice(list(all_nodes(model)))
    known = {}
    if onnx.defs.has(node.op_type, node.domain):
        known = onnx.defs.get_schema(node.op_type, node.domain).attributes
    present = {attribute.name: attribute for attribute in node.attribute}
    if not (names := sorted({*known, *present})):
        return
    name = rng.choice(names)
    attribute = present.get(name) or node.attribute.add(name=name, type=int(known[name].type))
    if rng.random() < 0.1:
        attribute.type = rng.randrange(15)
    elif rng.random() < 0.1:
        node.attribute.remove(attribute)
    elif attribute.type == AttributeProto.INTS:
        _change_list(attribute.ints, rng, _INTEGERS)
    elif attribute.type == AttributeProto.FLOATS:
        _change_list(attribute.floats, rng, _FLOATS)
    else:
        attribute.i, attribute.f = rng.choice(_INTEGERS), rng.choice(_FLOATS)
        attribute.s = rng.choice([b"", b"\xff", b"SAME_UPPER", b"linear", attribute.s[1:]])


def _change_constant(model, rng):
    if not (tensors := [t for t in all_tensors(model) if t.data_type in (1, 6, 7)]):
        return
    tensor = rng.choice(tensors)
    array = numpy_helper.to_array(tensor)
    items = array.reshape(-1).tolist()
    _change_list(items, rng, _FLOATS if array.dtype.kind == "f" else _INTEGERS)
    with np.errstate(all="ignore"):
        changed = np.array(items).astype(rng.choice([array.dtype] * 8 + [np.float16, np.bool_]))
    shape = rng.choice([array.shape] * 6 + [array.shape[::-1], (1, *array.shape)])
    changed = changed.reshape(shape) if changed.size == array.size else changed
    tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))


def _change_input(model, rng):
    if not model.graph.input:
        return
    tensor = rng.choice(model.graph.input).type.tensor_type
    if rng.random() < 0.3:
        tensor.elem_type = rng.randrange(28)
        return
    sizes = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    _change_list(sizes, rng, (0, 1, 2, 5, -1, "n", "m", 2**40))
    tensor.shape.CopyFrom(onnx.helper.make_tensor_type_proto(1, sizes).tensor_type.shape)


def _change_wiring(model, rng):
    graph, node = rng.choice(list(all_graphs(model))), rng.choice(list(all_nodes(model)))
    names = ["", *(item.name for item in (*graph.input, *graph.initializer))]
    if rng.random() < 0.8:
        _change_list(node.input, rng, names)
    else:
        _change_list(node.output, rng, ["", "spare"])


def _change_opset(model, rng):
    model.opset_import[0].version = rng.randrange(1, onnx.defs.onnx_opset_version() + 1)


_CHANGES = (
    *[_change_attribute] * 4,
    *[_change_constant, _change_input, _change_wiring] * 2,
    _change_opset,
)


def _convert(content):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # CUDA reserves more address space than the cap.
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    try:
        convert(content)
    except AccuracyError as error:
        return "unconfirmed", str(error)
    except ConverterBug:
        return "failed", traceback.format_exc()
    except Error as error:
        return "refused", str(error)
    except Exception:
        return "failed", traceback.format_exc()
    return "converted", ""


def outcomes(contents, timeout=60):
    """For each model: "converted", "refused", "unconfirmed" or "failed", and the message."""
    results = run_isolated(
        _convert, contents, 1, timeout, lambda cause: ("failed", cause), lambda result: False
    )
    # Each thread's own heap counts towards the cap, and onnxruntime has a thread for each core.
    with mock.patch.dict(os.environ, MALLOC_ARENA_MAX="2"):
        return list(results)  # Only this starts the processes.
