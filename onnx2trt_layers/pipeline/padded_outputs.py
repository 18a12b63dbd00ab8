"""`--pad-outputs`: gives each output whose length depends on data a fixed one, and a count."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnx2trt_layers.compiler.stages.planning import find_cuts
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import Names, copy_of, rename
from onnx2trt_layers.network import Size, Value
from onnx2trt_layers.network.counts import is_counted
from onnx2trt_layers.passes.order import apply_passes
from onnx2trt_layers.pipeline.job import Job


def with_padded_outputs(job: Job) -> Job:
    """The message is edited with standard operators, so the reference gives the same outputs."""
    model, settings = job.model, job.options.settings
    if (length := settings.pad_outputs) is None:
        return job
    cuts = find_cuts(job.target, model, job.options.profiles[0], job.samples, job.attempt)
    values = {output.name: cuts.value(output.name) for output in model.graph.outputs}
    counted = {name: x for name, x in values.items() if x is not None and is_counted(*x.shape)}

    both = [each.proto for each in (model, model.original) if each is not None]

    def edited(model: Model) -> Model:
        return redecoded(model, _padded(model.proto, counted, length, Names(*both)))

    original = model.original and edited(model.original)
    padded = replace(edited(model), original=original)
    counts = tuple(each.name for each in padded.graph.outputs[len(model.graph.outputs) :])
    return replace(job, model=apply_passes(replace(padded, count_outputs=counts)))


def _padded(
    model: onnx.ModelProto, outputs: dict[str, Value], length: int, names: Names
) -> onnx.ModelProto:
    proto = copy_of(model)
    graph, counts = proto.graph, dict[Size, str]()
    for name in dict.fromkeys(info.name for info in graph.output if info.name in outputs):
        listed = [info for info in graph.output if info.name == name]
        nodes, x = Nodes(names, f"{name}/padding"), names.fresh(f"{name}/unpadded")
        rename(graph, {name: x})
        value, shape = outputs[name], nodes.op("Shape", x)
        for axis in (axis for axis, size in enumerate(value.shape) if is_counted(size)):
            count = nodes.op("Gather", shape, nodes.constant([axis]))
            x = _to_length(nodes, x, value, axis, length)
            if (size := value.shape[axis]) not in counts:
                counts[size] = names.fresh(f"{name}_count")
                nodes.op("Cast", count, output=counts[size], to=TensorProto.INT32)
        nodes.op("Identity", x, output=name)
        graph.node.extend(nodes.made)
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        for info in listed:
            info.CopyFrom(helper.make_tensor_value_info(name, element, None))
    graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.INT32, [1]) for name in counts.values()
    )
    return proto


def _to_length(nodes: Nodes, x: str, like: Value, axis: int, length: int) -> str:
    """Zeros are appended, and then the first `length` taken: every opset and type allows that."""
    op, shape = nodes.op, nodes.op("Shape", x)
    is_axis = np.arange(like.rank) == axis
    sizes = op("Add", op("Mul", shape, nodes.constant(~is_axis)), nodes.constant(is_axis * length))
    longer = op("Concat", x, op("Expand", nodes.constant(0, like.dtype), sizes), axis=axis)
    return op("Gather", longer, nodes.constant(np.arange(length)), axis=axis)
