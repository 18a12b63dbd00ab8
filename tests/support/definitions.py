"""For operators that onnxruntime runs only in the standard ones that we put in their place."""

import numpy as np

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from tests.support.harness import check


def check_both(g, y, definition, **options):
    """Compares the network and the reference with `definition`, which takes a feed's arrays."""
    model, feeds = g.finish(y)
    dtype = next(iter(feeds[0].values())).dtype
    expected = [[np.asarray(definition(*feed.values()), dtype)] for feed in feeds]
    reference, tolerance = Reference(load_model(model)), 2e-3 if dtype == np.float16 else 2e-5
    assert reference.name.startswith("onnxruntime")
    for feed, (right,) in zip(feeds, expected, strict=True):
        np.testing.assert_allclose(reference.run(feed)[y], right, tolerance, tolerance, strict=True)
    return check(model, feeds, expected=expected, **options)
