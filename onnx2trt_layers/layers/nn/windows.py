"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from onnx2trt_layers.network import Network, Size, Value, dims
from onnx2trt_layers.target import faults


@dataclass(frozen=True)
class Window:
    """A sliding window, with one entry for each spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pre: tuple[int, ...]
    post: tuple[int, ...]
    #: "SAME_UPPER" or "SAME_LOWER" to derive the padding from the input's size instead.
    same: str | None = None

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def extents(self) -> tuple[int, ...]:
        """The kernel's sizes once dilated."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def with_trailing_axis(self) -> Window:
        """The same window for an input that gained a last spatial axis of size 1."""
        return Window(
            (*self.kernel, 1),
            (*self.strides, 1),
            (*self.dilations, 1),
            (*self.pre, 0),
            (*self.post, 0),
            self.same,
        )

    def on_axis(self, index: int) -> Window:
        """The window along one spatial axis."""
        entries = (self.kernel, self.strides, self.dilations, self.pre, self.post)
        kernel, strides, dilations, pre, post = ((entry[index],) for entry in entries)
        return Window(kernel, strides, dilations, pre, post, self.same)

    def with_axis(self, index: int, line: Window) -> Window:
        """The same window, but for `line` along one spatial axis."""
        entries = zip(astuple(self)[:5], astuple(line), strict=False)
        kernel, strides, dilations, pre, post = (
            (*own[:index], *new, *own[index + 1 :]) for own, new in entries
        )
        return Window(kernel, strides, dilations, pre, post, self.same)

    def padding(self, spatial: Sequence[Size]) -> tuple[list[Size], list[Size]]:
        """The amounts before and after each axis of an input of this size."""
        if self.same is None:
            return list(self.pre), list(self.post)
        totals = [
            dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(spatial, self.strides, self.extents, strict=True)
        ]
        return split_padding(totals, extra_at_end=self.same == "SAME_UPPER")

    def output_sizes(self, net: Network, spatial: Sequence[Size]) -> list[Size]:
        """How many whole windows fit along each axis."""
        if self.same is not None:
            return [dims.ceil_divide(n, s) for n, s in zip(spatial, self.strides, strict=True)]
        sizes = []
        for axis, size in enumerate(spatial):
            room = size + self.pre[axis] + self.post[axis] - self.extents[axis]
            reason = (
                f"the window {list(self.extents)} is larger than the padded input {list(spatial)}"
            )
            net.require_at_least(room, 0, reason)
            net.require_at_least(size, 1, "TensorRT cannot slide a window over padding alone")
            sizes.append(room // self.strides[axis] + 1)
        return sizes


def is_overpadded_line(x: Value, window: Window) -> bool:
    """Whether the layer would meet `faults.OVERPADDED_LINE`."""
    is_dynamic_line = window.rank == 1 and not isinstance(x.shape[2], int)
    is_overpadded = window.pre[0] + window.post[0] >= window.extents[0] and window.strides[0] > 1
    return is_dynamic_line and is_overpadded and x.net.target.has(faults.OVERPADDED_LINE)


def split_padding(totals: Sequence[Size], *, extra_at_end: bool) -> tuple[list[Size], list[Size]]:
    smaller = [total // 2 for total in totals]
    larger = [total - half for total, half in zip(totals, smaller, strict=True)]
    return (smaller, larger) if extra_at_end else (larger, smaller)


def padding_attributes(net: Network, window: Window) -> dict[str, Any]:
    """The attributes that say a window's padding to a convolution, deconvolution or pool."""
    if window.same is not None:
        return {"padding_mode": getattr(net.trt.PaddingMode, window.same)}
    return {"pre_padding": window.pre, "post_padding": window.post}
