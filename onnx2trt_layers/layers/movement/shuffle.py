"""The shuffle layer. A run of transposes and reshapes is merged before any layer is added."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement import strides
from onnx2trt_layers.layers.movement.extents import moved
from onnx2trt_layers.limits import MAX_RANK
from onnx2trt_layers.network import Dim, Shape, Size, Value, dims
from onnx2trt_layers.network.axes import check_shape, normalize_axes
from onnx2trt_layers.target import faults

Permutation = tuple[int, ...]


@dataclass(frozen=True)
class Shuffle:
    """What one layer does to `source`: transpose, reshape, transpose. None skips a step."""

    source: Value
    first: Permutation | None = None
    shape: Shape | None = None
    second: Permutation | None = None
    #: What the last reshape was given, if that was merged with the steps before it.
    given: Value | None = field(default=None, compare=False)

    @property
    def transposed_shape(self) -> Shape:
        return _permuted(self.source.shape, self.first)


def transpose(x: Value, order: Sequence[int]) -> Value:
    if sorted(order) != list(range(x.rank)):
        raise Invalid(f"perm {list(order)} does not name each axis of rank {x.rank} once")
    if x.known is not None:
        return x.net.constant(x.known.transpose(order), x.dtype)
    if x.rank > MAX_RANK:
        return _transpose_high_rank(x, order)
    plan = x.origin if isinstance(x.origin, Shuffle) else Shuffle(x)
    if plan.shape is None:
        return _defer(replace(plan, first=_compose(plan.first, order)))
    return _defer(replace(plan, second=_compose(plan.second, order)))


def channels_last(x: Value) -> Value:
    """It costs nothing beside a convolution, whose tensors lie so in memory."""
    return transpose(x, [0, *range(2, x.rank), 1])


def channels_first(x: Value) -> Value:
    return transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """Every size is meant literally: there is no -1, and 0 is an empty axis."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    x.net.require(
        dims.equal(x.size, dims.product(shape)),
        f"cannot reshape {list(x.shape)} to {list(shape)}: the numbers of elements differ",
    )
    if x.known is not None and (static := static_shape(shape)) is not None:
        return x.net.constant(x.known.reshape(static), x.dtype)
    plan = x.origin if isinstance(x.origin, Shuffle) and _ends_in_order(x.origin) else Shuffle(x)
    merged = None if shape == plan.transposed_shape else shape
    return _defer(Shuffle(plan.source, plan.first, merged, given=x))


def rearranged(
    x: Value, split: Sequence[Size], order: Sequence[int], shape: Sequence[Size]
) -> Value:
    """A reshape, a transpose and a reshape, without the axes of size 1 in between."""
    kept = [axis for axis, size in enumerate(split) if size != 1]
    x = reshape(x, [split[axis] for axis in kept])
    return reshape(transpose(x, [kept.index(axis) for axis in order if axis in kept]), shape)


def _ends_in_order(plan: Shuffle) -> bool:
    """Whether its second transpose, if it has one, moves only axes of size 1."""
    moved_axes = [axis for axis in plan.second or () if plan.shape and plan.shape[axis] != 1]
    return moved_axes == sorted(moved_axes)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    """Inserts axes of size 1; `axes` are positions in the result."""
    shape = list(x.shape)
    for axis in sorted(normalize_axes(list(axes), x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    gone = normalize_axes(list(axes), x.rank)
    for axis in gone:
        reason = f"axis {axis} has size {x.shape[axis]}, so it cannot be squeezed"
        x.net.require(dims.equal(x.shape[axis], 1), reason)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def with_rank(x: Value, rank: int) -> Value:
    """Prepends axes of size 1, as broadcasting does."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shapes a vector so that it broadcasts along `axis` of a tensor of rank `rank`."""
    return reshape(vector, [vector.size if i == axis % rank else 1 for i in range(rank)])


def with_static_axis(x: Value, axis: int, size: int) -> Value:
    """Makes TensorRT see `size` on an axis that must have it, as channel axes must."""
    if x.tensor.shape[axis] == size:
        return x
    return _add_layer(Shuffle(x, shape=(*x.shape[:axis], size, *x.shape[axis + 1 :])))


def before_reshape(x: Value) -> Value:
    """What `x` was reshaped from, if no axes were moved on the way; else `x`."""
    plan = x.origin
    if isinstance(plan, Shuffle) and plan.first is None and plan.second is None:
        return plan.source
    return x


def static_shape(shape: Sequence[Size]) -> tuple[int, ...] | None:
    numbers = tuple(size for size in shape if isinstance(size, int))
    return numbers if len(numbers) == len(shape) else None


def _permuted(shape: Shape, order: Sequence[int] | None) -> Shape:
    return shape if order is None else tuple(shape[axis] for axis in order)


def _compose(earlier: Permutation | None, later: Sequence[int]) -> Permutation | None:
    order = tuple(later if earlier is None else (earlier[axis] for axis in later))
    return None if order == tuple(range(len(order))) else order


def _result_shape(plan: Shuffle) -> Shape:
    return _permuted(plan.transposed_shape if plan.shape is None else plan.shape, plan.second)


def _defer(plan: Shuffle) -> Value:
    x = plan.source
    if plan.first is None and plan.shape is None and plan.second is None:
        return x
    if (source := _only_reshaped(plan)) is not None:
        return reshape(source, _result_shape(plan))
    if isinstance(x.origin, Shuffle):
        _ = x.tensor  # Added now, or a long chain would be added by deep recursion.
    return moved(x, x.net.defer(x.dtype, _result_shape(plan), lambda: _add_once(plan), plan))


def _only_reshaped(plan: Shuffle) -> Value | None:
    """The source of this or the shuffle before it, if their transposes undo each other."""
    earlier = plan.source.origin
    for steps in ([plan], [earlier, plan]) if isinstance(earlier, Shuffle) else ([plan],):
        if sum(order is not None for x in steps for order in (x.first, x.second)) < 2:
            continue
        axes: list[strides.Axis] | None = strides.in_order(steps[0].source.shape)
        for step in steps:
            axes = axes and [axes[i] for i in step.first or range(len(axes))]
            axes = axes if step.shape is None or not axes else strides.reshaped(axes, step.shape)
            axes = axes and [axes[i] for i in step.second or range(len(axes))]
        if axes and len(strides.runs(axes)) == 1:
            return steps[0].source
    return None


def _add_once(plan: Shuffle) -> Value:
    """Readers that transpose one reshape differently still share it."""
    if not plan.source.net.target.has(faults.REPEATED_RESHAPE):
        return _add_layer(plan)
    made, key = plan.source.net.shared, replace(plan, second=None)
    if key not in made:
        made[key] = plan.second, _add_layer(plan)
    entry: tuple[Permutation | None, Value] = made[key]
    order, result = entry
    undone = None if order is None else tuple(map(order.index, range(len(order))))
    step = _compose(undone, plan.second or range(result.rank))
    return result if step is None else _add_layer(Shuffle(result, step))


def _add_layer(plan: Shuffle) -> Value:
    x, net = plan.source, plan.source.net
    settings: dict[str, Any] = {}
    if plan.first is not None:
        settings["first_transpose"] = plan.first
    if plan.shape is not None:
        check_shape(plan.shape)
        spelled = _without_shape_tensor(plan.transposed_shape, plan.shape)
        is_risky = spelled is not None and _infers_a_part(plan.transposed_shape, spelled)
        if is_risky and net.target.has(faults.INFERRED_PART):
            spelled = None
        settings["zero_is_placeholder"] = spelled is not None and spelled != plan.shape
        if spelled is None:
            _ = x.tensor  # Its axes may be the best source of the sizes.
            settings["inputs"] = {1: net.sizes.vector(plan.shape)}
        else:
            settings["reshape_dims"] = spelled
    if plan.second is not None:
        settings["second_transpose"] = plan.second
    return net.add("shuffle", x, dtype=x.dtype, shape=_result_shape(plan), **settings)


def _without_shape_tensor(old: Shape, new: Shape) -> tuple[int, ...] | None:
    """`new` with 0 for a dynamic axis that stays and -1 for one other, if that is unambiguous."""
    if (static := static_shape(new)) is not None:
        return static
    spelled = tuple(
        size if isinstance(size, int) else 0 if old[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(new)
    )
    if 0 in new or spelled.count(-1) > 1:
        return None
    kept = (size for size, code in zip(new, spelled, strict=True) if code == 0)
    if -1 in spelled and any(isinstance(n, Dim) and dims.bounds(n)[0] < 1 for n in kept):
        return None
    return spelled


def _infers_a_part(old: Shape, spelled: tuple[int, ...]) -> bool:
    """Whether a -1 stands for a part of a dynamic axis, beside a dynamic axis that stays."""
    before, after = (
        math.prod(n for n in shape if isinstance(n, int) and n > 0) for shape in (old, spelled)
    )
    return -1 in spelled and 0 in spelled and before % after != 0


def _transpose_high_rank(x: Value, order: Sequence[int]) -> Value:
    """Merges axes that stay neighbours, in as many steps as the rank limit makes necessary."""
    result_shape = _permuted(x.shape, order)
    sizes = x.shape
    wanted = [axis for axis in order if sizes[axis] != 1]
    current = sorted(wanted)
    while current != wanted:
        for placed in range(len(wanted), 0, -1):
            target = wanted[:placed] + [axis for axis in current if axis not in wanted[:placed]]
            runs = _runs(current, target)
            if len(runs) <= MAX_RANK:
                break
        before = sorted(runs, key=lambda run: current.index(run[0]))
        x = reshape(x, [dims.product(sizes[axis] for axis in run) for run in before])
        x = transpose(x, [before.index(run) for run in runs])
        current = target
    return reshape(x, result_shape)


def _runs(current: list[int], target: list[int]) -> list[list[int]]:
    """Splits `target` into the runs of axes that are also consecutive in `current`."""
    runs: list[list[int]] = []
    for axis in target:
        if runs and current.index(axis) == current.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
