import pytest

import onnx2trt_layers as o2t
from tests.support.files import parse
from tests.support.harness import trt


@o2t.converter("Pool", domain="my")
def pool(net, x):
    window = trt.PoolingType.MAX, (1, 1)
    return net.add("pooling_nd", x, *window, dtype=x.dtype, stride_nd=(0, -1))


def test_a_rejected_attribute_is_refused_in_a_network_with_the_users_logger():
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    model = parse("(float[1,1,4,4] x) => (y) { y = my.Pool(x) }")
    with pytest.raises(o2t.ConversionError, match=r"TensorRT rejects the layer.*stride"):
        o2t.populate_network(network, model, converters=[pool])
    assert network.error_recorder is None
