"""Applies the picks that a tuner saved."""

import logging
from dataclasses import replace

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.picks_file import read_picks
from onnx2trt_layers.target import cuda

_log = logging.getLogger(__name__)


def with_picks(options: Options, model: Model) -> tuple[Options, Attempt]:
    """Reads the file of picks, if there is one. The user's own flags go first."""
    if (path := options.picks) is None:
        return options, Attempt()
    picks, settings = read_picks(path), options.settings
    if picks.precision != settings.precision:
        flag = f"with --{picks.precision}" if picks.precision else "without --fp16 or --bf16"
        raise UsageError(f"The picks '{path}' were tuned {flag}. Convert so, or tune again.")
    labels = {node.label for node in model.all_nodes()}
    for node in (node for _, node, _ in picks.forms if node not in labels):
        raise UsageError(
            f"The picks '{path}' are for another model: this one has no node '{node}'. Tune again."
        )
    names = options.compute_capabilities or picks.compute_capabilities
    if not options.compute_capabilities and names == ("current",) and cuda.missing_gpu():
        _log.warning(
            "The picks were tuned in a build for their own GPU, which TensorRT makes only on that "
            "GPU. This engine gets the same forms in a portable build."
        )
        names = ()
    forms = {(c, node): form for c, node, form in picks.forms if c not in settings.forms}
    return replace(options, compute_capabilities=names), Attempt(node_forms=forms)
