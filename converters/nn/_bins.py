"""The bins into which RoiAlign and its relatives divide regions, one axis at a time."""

from dataclasses import dataclass

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.elementwise.operations import exact_quotient
from onnx2trt_layers.network import Value, dims, dtypes

from ._interpolation import ceil, clamped_index, floor, linear_filter
from ._sampling import Tap

#: Adaptive samples are over half a pixel apart: five can touch a pixel, and one is for rounding.
_SAMPLES_NEAR_A_PIXEL = 6


def region_columns(x: Value, rois: Value, count: int) -> list[Value]:
    """Each column of `rois` as float32 [regions, 1, 1]."""
    if x.rank != 4:
        raise Invalid(f"the input must have rank 4, not {x.rank}")
    reason = f"rois must have the shape [regions, {count}], not {list(rois.shape)}"
    x.net.require(dims.equal(rois.shape[-1], count) if rois.rank == 2 else 0, reason)
    for length in x.shape[2:]:
        x.net.require_at_least(length, 1, "an empty image has no regions")
    table = layers.unsqueeze(layers.cast(rois, dtypes.FLOAT32), [1])
    return [layers.narrow(table, 2, column, 1) for column in range(count)]


def no_adaptive_maximum() -> Unsupported:
    return Unsupported(
        "in max mode the number of samples cannot follow each region's size",
        hint="Export with a positive sampling_ratio",
    )


@dataclass(frozen=True)
class Bins:
    """The values are float32, and broadcast to [regions, 1, 1]."""

    start: Value
    step: Value
    count: int
    #: Of the image's axis.
    length: Value

    @classmethod
    def dividing(cls, start: Value, extent: Value, count: int, length: Value) -> "Bins":
        if count < 1:
            raise Invalid(f"the output's height and width must be positive, not {count}")
        return cls(start, exact_quotient(extent, count), count, length)

    @property
    def starts(self) -> Value:
        """[regions, bins, 1]."""
        return self.start + self.step * np.arange(self.count)[:, None]

    def covers(self, positions: Value) -> Value:
        """Samples up to a pixel outside the image read its edge, and others are zero."""
        return ~((positions < -1) | (positions > self.length))

    def clamped(self, positions: Value) -> Value:
        return layers.clip(positions, 0, self.length - 1)

    def taps(self, samples: int, spare_axes: list[int]) -> list[Tap]:
        """For evenly spaced samples: [regions, bins, samples], and then the `spare_axes`."""
        positions = self.starts + self.step * (np.arange(samples) + 0.5) / samples
        inside, covered = self.clamped(positions), self.covers(positions)
        below = floor(inside)
        return [
            Tap(
                layers.unsqueeze(clamped_index(place, self.length), spare_axes),
                layers.unsqueeze(
                    layers.select(covered, linear_filter(place - inside), 0), spare_axes
                ),
            )
            for place in (below, below + 1)
        ]

    def shares(self, pixels: Value) -> Value:
        """[regions, bins, pixels]: their shares in averages of as many samples as a bin is long."""
        samples = ceil(self.step)
        divisor, starts = layers.maximum(samples, 1), self.starts
        spacing = layers.maximum(self.step / divisor, 0.5)
        first = layers.maximum(floor((pixels - 1 - starts) / spacing - 0.5), 0)
        index = first + np.arange(_SAMPLES_NEAR_A_PIXEL).reshape(-1, 1, 1, 1)
        positions = starts + (index + 0.5) * self.step / divisor
        weights = linear_filter(self.clamped(positions) - pixels)
        weights = layers.select((index < samples) & self.covers(positions), weights, 0)
        return layers.reduce("SUM", weights, [0]) / divisor
