"""Applies the picks that a tuner saved."""

import logging
from dataclasses import replace

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.picks_file import read_picks
from onnx2trt_layers.target import cuda

_log = logging.getLogger(__name__)


def with_picks(options: Options, model: Model) -> Options:
    """The user's own flags go first."""
    if (path := options.picks) is None:
        return options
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
    return replace(options, settings=settings.with_forms(forms), compute_capabilities=names)


def note_unused_picks(options: Options, lowered: Lowered) -> None:
    if options.picks is not None:
        taken = {((pick.choice, pick.node), pick.form) for pick in lowered.picks}
        if unused := options.settings.node_forms.items() - taken:
            text = (
                "Some picks do not fit these nodes as they are now, so the rules chose. Tune again."
            )
            lowered.net.notes[text] = sorted({node for (_, node), _ in unused})
