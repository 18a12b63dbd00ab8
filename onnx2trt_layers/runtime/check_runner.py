"""Runs a plan for a check, which must meet a dynamic engine's kernels as a first user does.

A filled cache hides some faults, so each eager context gets an empty one. The others take the
general kernels that the first of those compiled, and make none for a shape.
"""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnx2trt_layers.runtime.runner import ContextKey, Runner
from onnx2trt_layers.target.tensorrt import Plan


class CheckRunner(Runner):
    _general_strategy = "NONE"

    def __init__(self, trt: Any, plan: Plan, kernels: Path | None = None) -> None:
        super().__init__(trt, plan, kernels)
        #: By profile, the runtime caches of the eager contexts.
        self._eager_caches: dict[int, list[Any]] = {}
        if self._kernels is not None and not all(each.is_static for each in self.profiles):
            self._kernels.runtime_cache.reset()

    def free_kernels_for_shapes(self, profile: int) -> None:
        """Those of one shape of a large network take half a GiB on the host."""
        self._free_contexts(profile, cuda_graph=True)
        for cache in self._eager_caches.get(profile, ()):
            cache.reset()
        # glibc would keep that memory for the threads that compiled them.
        with suppress(AttributeError, OSError):
            ctypes.CDLL("libc.so.6").malloc_trim(0)

    def _add_context(self, key: ContextKey, stream: int) -> None:
        kernels, is_first = self._kernels, not self._eager_caches
        if kernels and not self.profiles[key.profile].is_static and (key.is_eager or is_first):
            self._add_context_with(key._replace(is_eager=True), stream, cache := kernels.empty())
            self._eager_caches.setdefault(key.profile, []).append(cache)
            if is_first:
                kernels.take_over(cache)  # It holds only the general kernels so far.
        if key not in self.thread.contexts:
            super()._add_context(key, stream)
