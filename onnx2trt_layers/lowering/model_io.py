"""Lowers a whole model: its inputs, its nodes, and its outputs under their own names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from onnx2trt_layers.errors import ConversionError, Error, Unsupported
from onnx2trt_layers.frontend.graph import Declared, Model
from onnx2trt_layers.layers.fusion_barriers import add_barriers, in_own_kernel
from onnx2trt_layers.layers.movement.slice import Sliced
from onnx2trt_layers.layers.randomness import has_seed
from onnx2trt_layers.layers.spare_sample.rewiring import with_spare_sample
from onnx2trt_layers.lowering import lookahead
from onnx2trt_layers.lowering.refusals import unforeseen
from onnx2trt_layers.lowering.scope import Item, Scope
from onnx2trt_layers.lowering.walk import Walk
from onnx2trt_layers.network import Array, Dim, Network, Size, Value, dtypes
from onnx2trt_layers.runtime.signature import Port, Signature
from onnx2trt_layers.target import faults, log


def lower_model(
    net: Network,
    model: Model,
    shapes: Mapping[str, Sequence[Size]],
    constants: Mapping[str, Array] | None = None,
) -> Signature:
    """Fills `net`. The inputs in `constants` are built in instead of fed."""
    scope = main_scope(net, model, shapes, constants)
    names = (declared.name for declared in model.graph.outputs)
    walk = Walk(net, model)
    results = dict(zip(names, walk.lower_main(scope), strict=True))
    if net.target.has(faults.SPLIT_OUTPUTS):
        results |= _copied_parts(net, model, results)
    values = {name: item for name, item in scope.items.items() if isinstance(item, Value)}
    net.values = {n: v for (graph, n), v in walk.weights.items() if graph is scope.graph} | values
    net.facts.tensors = {name: (value.dtype, value.shape) for name, value in values.items()}
    inputs = tuple(Port(name, name, value.dtype, value.shape) for name, value in net.inputs.items())
    signature = Signature(inputs, _mark_outputs(net, results), takes_seed=has_seed(net))
    for port in (*signature.inputs, *signature.outputs):
        _note_changes(net, port)
    return signature


def main_scope(
    net: Network,
    model: Model,
    shapes: Mapping[str, Sequence[Size]],
    constants: Mapping[str, Array] | None = None,
) -> Scope:
    """Adds the model's inputs, ready for a walk over its nodes."""
    log.take_errors()
    graph, constants = model.graph, constants or {}
    net.facts.before_convolutions = lookahead.before_convolutions(model)
    net.facts.before_functions = lookahead.before_functions(model)
    scope = Scope(graph, model.opsets, pads=net.settings.pad_outputs is not None)
    scope.items.update({name: net.constant(array) for name, array in constants.items()})
    fed = [declared for declared in graph.inputs if declared.name not in constants]
    for declared in fed:
        with _blaming(net, "input", declared.name):
            scope.items[declared.name] = _add_input(net, declared, shapes[declared.name])
    _tie_equal_axes(net, [shapes[declared.name] for declared in fed])
    return scope


@contextmanager
def _blaming(net: Network, side: str, name: str) -> Iterator[None]:
    try:
        with net.labelled(f"{side} {name}"):
            yield
    except Unsupported as error:
        message = f"Cannot convert the {side} '{name}': {error.reason}. {error.hint}."
        raise ConversionError(message) from None
    except Error:
        raise
    except Exception as error:
        kind, cause = unforeseen(error)
        raise kind(f"Cannot convert the {side} '{name}': {cause.reason}. {cause.hint}.") from error


def _not_a_tensor() -> Unsupported:
    return Unsupported("an engine takes and gives only tensors", hint="Export it as plain tensors")


def _add_input(net: Network, declared: Declared, shape: Sequence[Size]) -> Value:
    if declared.dtype is None:
        raise _not_a_tensor()
    return net.add_input(declared.name, declared.dtype, shape)


def _tie_equal_axes(net: Network, shapes: Sequence[Sequence[Size]]) -> None:
    """Names the dynamic axes, so that TensorRT enforces the equalities that we rely on."""
    first = net.definition.num_inputs - len(shapes)
    names: dict[Dim, str] = {}
    for index, shape in enumerate(shapes, first):
        for axis, size in enumerate(shape):
            if isinstance(size, Dim):
                name = repr(size)
                while size not in names and name in names.values():
                    name += "#"
                net.definition.get_input(index).set_dimension_name(
                    axis, names.setdefault(size, name)
                )


def _copied_parts(net: Network, model: Model, results: Mapping[str, Item]) -> dict[str, Value]:
    """Copies each output that nodes read too, if it and another one are slices of one tensor."""
    values = {name: x for name, x in results.items() if isinstance(x, Value)}
    sources = {name: x.origin.source for name, x in values.items() if isinstance(x.origin, Sliced)}
    counts, copies = Counter(sources.values()), {}
    for name in (name for name, source in sources.items() if counts[source] > 1):
        if any(name in node.reads for node in model.graph.nodes):
            with _blaming(net, "output", name):
                copies[name] = in_own_kernel(values[name])
    return copies


def _mark_outputs(net: Network, results: Mapping[str, Item]) -> tuple[Port, ...]:
    ports, tensors = [], []
    taken = set(net.inputs) | set(results)
    for name, value in results.items():
        with _blaming(net, "output", name):
            if not isinstance(value, Value):
                raise _not_a_tensor()
            tensor = _output_tensor(net, value)
            net.definition.mark_output(tensor)
        tensor_name = name
        while name in net.inputs and tensor_name in taken:
            tensor_name += "_out"
        taken.add(tensor_name)
        tensors.append(tensor)
        ports.append(Port(name, tensor_name, value.dtype, value.shape))
    add_barriers(net)
    if net.target.has(faults.KERNEL_OF_ONE_PIXEL):
        tensors = with_spare_sample(net, tensors)
    for port, tensor in zip(ports, tensors, strict=True):  # Last: tensors are looked up by name.
        tensor.name = port.tensor_name
    return tuple(ports)


def _output_tensor(net: Network, value: Value) -> Any:
    tensor, wanted = value.tensor, dtypes.to_tensorrt(net.trt, dtypes.boundary(value.dtype))
    if tensor.dtype != wanted:
        return net.output_of(net.layer("cast", tensor, wanted))
    if tensor.is_network_input or tensor.is_network_output:
        return net.output_of(net.layer("identity", tensor))
    return tensor


def _note_changes(net: Network, port: Port) -> None:
    if port.tensor_name != port.name:
        net.note(
            f"The output '{port.name}' is also an input, so the plan calls it '{port.tensor_name}'."
        )
    if (carried := dtypes.boundary(port.dtype)) != port.dtype:
        loss = ", which loses precision" if port.dtype == dtypes.FLOAT64 else ""
        net.note(
            f"'{port.name}' is {port.dtype.name} in the model and {carried.name} in the plan{loss}."
        )
