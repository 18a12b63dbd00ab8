import onnx

from onnx2trt_layers.lowering.registry import built_in

OLDEST_OPSET = 7


def test_converters_take_every_attribute_of_every_opset():
    missing = set()
    for entry in built_in():
        for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
            serves = built_in().find(entry.domain, entry.op, opset) is entry
            if serves and onnx.defs.has(entry.op, opset, entry.domain):
                names = onnx.defs.get_schema(entry.op, opset, entry.domain).attributes
                missing |= {(entry.op, name) for name in names if not entry.parameters.takes(name)}
    assert missing == set()
