"""What a check judges: a network that is simulated on the CPU, or its engine on the GPU."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

from onnx2trt_layers.accuracy.distances import corner
from onnx2trt_layers.compiler.lowered import Lowered, lower_and_build
from onnx2trt_layers.compiler.stages.planning import lower_again
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.graph import Declared, Node
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.counts import is_counted
from onnx2trt_layers.passes.internal_nodes import INTERNAL
from onnx2trt_layers.runtime.bundle_runner import BundleRunner, open_runner
from onnx2trt_layers.runtime.check_runner import CheckRunner
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]

#: A first run loads its kernels one by one, which hides a race between them that later runs show.
_RUNS = 4
#: Kernels for one more shape take seconds to compile. A larger network gets them only once.
_FEW_LAYERS = 100
#: With this many it gets them twice, as the kernels of one shape serve the next, at times wrongly.
_MANY_CONVOLUTIONS = 8


class Run(NamedTuple):
    #: The outputs, and for a bundle the tensors that pass between its stages.
    tensors: Arrays
    #: Runs a copy in the same way that gives out these tensors too; None if it cannot.
    show: Callable[[list[str]], Arrays | None]


class Replayed:
    stage = "replay"
    #: Whether it may have been built from another network than `lowered`.
    is_stored = False

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self._copy = lowered, lru_cache(1)(self._open_copy)

    def runs(self, feeds: Arrays) -> list[Run]:
        return [Run(self.lowered.trace(feeds), partial(self._show, feeds, {}))]

    def _open_copy(self, names: tuple[str, ...]) -> Callable[..., Arrays]:
        return self._lower_copy(names, self.lowered.net.attempt).trace

    def _lower_copy(self, names: tuple[str, ...], attempt: Attempt) -> Lowered:
        """A padded tensor comes out as its buffer and its true shape."""
        model, padded = self.lowered.model, self._padded(names)
        nodes = [Node("Buffer", INTERNAL, x, (x,), pair, {}) for x, pair in padded.items()]
        outputs = {each: Declared(each) for x in names for each in padded.get(x, [x])}
        outputs |= {declared.name: declared for declared in model.graph.outputs}
        graph = replace(
            model.graph, nodes=(*model.graph.nodes, *nodes), outputs=(*outputs.values(),)
        )
        return lower_again(self.lowered, replace(model, graph=graph), attempt)

    def _padded(self, names: tuple[str, ...]) -> dict[str, tuple[str, str]]:
        tensors = self.lowered.net.facts.tensors
        return {x: (f"{x} <buffer>", f"{x} <shape>") for x in names if is_counted(*tensors[x][1])}

    def _show(self, feeds: Arrays, how: dict[str, Any], names: list[str]) -> Arrays | None:
        _log.debug("Reading %d tensors from a copy of the %s", len(names), self.stage)
        with suppress(Error):
            tensors = dict(self._copy(tuple(names))(feeds, **how))
            for name, (buffer, shape) in self._padded(tuple(names)).items():
                tensors[name] = corner(tensors[buffer], tensors[shape])
            return tensors
        return None


class Built(Replayed):
    stage = "engine"

    def __init__(self, lowered: Lowered, plan: Plan, *, is_stored: bool = False) -> None:
        super().__init__(lowered)
        self.runner, self.is_stored = _opened(lowered, plan), is_stored
        self.is_small = sum(x.net.definition.num_layers for x in lowered.networks) <= _FEW_LAYERS
        is_convolutional = len(lowered.net.facts.convolved_images) >= _MANY_CONVOLUTIONS
        self._most_shapes = 2 if is_convolutional else 1
        #: By the typical shapes of profiles: the shapes that got kernels, each with its profile.
        self._specialized: defaultdict[str, dict[object, int]] = defaultdict(dict)
        #: Those of its keys whose kernels are gone.
        self._freed: set[str] = set()

    @property
    def wants_another_shape(self) -> bool:
        return any(len(done) < self._most_shapes for done in self._specialized.values())

    def runs(self, feeds: Arrays, *, general: bool = True) -> list[Run]:
        """Runs it several times in each way, and leaves out results that repeat in every bit."""
        runs: list[Run] = []
        for how in self._ways(feeds, general):
            for tensors in (self.runner.trace(feeds, **how) for _ in range(_RUNS)):
                if not any(have_same_bits(tensors, earlier.tensors) for earlier in runs):
                    runs.append(Run(tensors, partial(self._show, feeds, how)))
        return runs

    def _ways(self, feeds: Arrays, general: bool) -> Iterator[dict[str, Any]]:
        """In each profile that holds the inputs, on the general kernels and the shape's own."""
        runner = self.runner
        # A bundle's stages may be dynamic where its inputs are not, and pick their own profiles.
        is_bundle = isinstance(runner, BundleRunner)
        for index in runner.profiles_for(feeds) if isinstance(runner, Runner) else [0]:
            is_dynamic = is_bundle or not runner.profiles[index].is_static
            gets_kernels = is_dynamic and self._gets_kernels(feeds, index)
            how = {} if is_bundle else {"profile": index}
            if general:
                yield how
            if gets_kernels:
                yield {**how, "cuda_graph": True}

    def _gets_kernels(self, feeds: Arrays, profile: int) -> bool:
        """They stay until a further shape comes, so that a second look at a failure meets them."""
        group = repr(self.runner.profiles[profile].at_opt())
        if self.is_small or group in self._freed:
            return self.is_small
        done, shapes = self._specialized[group], tuple(array.shape for array in feeds.values())
        if shapes in done or len(done) < self._most_shapes:
            return done.setdefault(shapes, profile) == profile
        self._freed.add(group)
        runner = self.runner
        for stage in runner.runners.values() if isinstance(runner, BundleRunner) else [runner]:
            for index in set(done.values()):
                cast(CheckRunner, stage).free_kernels_for_shapes(index)
        return False

    def _open_copy(self, names: tuple[str, ...]) -> Callable[..., Arrays]:
        lower = partial(self._lower_copy, names)
        return _opened(*lower_and_build(lower, self.lowered.net.attempt)).trace


def _opened(lowered: Lowered, plan: Plan) -> Runner | BundleRunner:
    return open_runner(lowered.net.trt, plan, runner_type=CheckRunner)


def have_same_bits(one: Arrays, other: Arrays) -> bool:
    return all(array.tobytes() == other[name].tobytes() for name, array in one.items())
