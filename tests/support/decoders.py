"""Small language models, in the shapes that exporters give them."""

import numpy as np
from onnx import TensorProto, helper

from tests.support.graphs import Graph

MS = "com.microsoft"
HEADS, KEY_HEADS, SIZE, WORDS = 4, 2, 64, 320


def _model(g, inputs, outputs):
    graph = helper.make_graph(g.nodes, "decoder", inputs, outputs, g.initializers)
    opsets = [helper.make_opsetid("", g.opset), helper.make_opsetid(MS, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _named(g, tensor, name, dtype, shape):
    g.nodes.append(helper.make_node("Identity", [tensor], [name]))
    return helper.make_tensor_value_info(name, dtype, shape)


def genai_decoder(dtype=np.float16, depth=2):
    """As onnxruntime-genai's builder writes it: MatMulNBits and GroupQueryAttention."""
    g, hidden, info = Graph(), HEADS * SIZE, helper.make_tensor_value_info
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def weights(rows):
        scales = g.data((rows, hidden // 32)) / 5 / hidden**0.5
        return g.data((rows, hidden // 32, 16), np.uint8), scales.astype(dtype)

    def product(x, columns):
        sizes = {"K": hidden, "N": columns, "block_size": 32}
        return g.op("MatMulNBits", x, *weights(columns), domain=MS, **sizes)

    inputs = [
        info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
    ]
    last = g.op("Sub", g.op("ReduceSum", "attention_mask", [1], keepdims=0), [1])
    total = g.op("Gather", g.op("Shape", "attention_mask"), 1)
    lengths = [g.op("Cast", x, to=TensorProto.INT32) for x in (last, total)]
    angles = np.outer(np.arange(4096), 0.8 ** np.arange(SIZE // 2))
    tables = [g.const(f(angles).astype(dtype)) for f in (np.cos, np.sin)]
    codes, scales = weights(WORDS)
    table = codes.reshape(WORDS, -1), "input_ids", scales * dtype(16)
    x, outputs = g.op("GatherBlockQuantized", *table, block_size=32, domain=MS), []
    for layer in range(depth):
        past, present = (
            [f"{n}.{layer}.{k}" for k in ("key", "value")] for n in ("past", "present")
        )
        shape = ["batch_size", KEY_HEADS, "past_sequence_length", "kv_cache_dim"]
        inputs += [info(name, code, shape) for name in past]
        outputs += [info(name, code, None) for name in present]
        operands = [product(x, (HEADS + 2 * KEY_HEADS) * SIZE), "", "", *past, *lengths, *tables]
        settings = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1, "domain": MS}
        results = [f"mixed{layer}", *present]
        g.nodes.append(helper.make_node("GroupQueryAttention", operands, results, **settings))
        x = g.op("Add", x, product(results[0], hidden))
    return _model(g, inputs, [_named(g, product(x, WORDS), "logits", code, None), *outputs])


def spelled_out(g, query, key, value, mask, dtype, style="dynamo"):
    """Attention over [batch, heads, positions, SIZE], as PyTorch exports it."""

    def repeated(x):
        batch, length = g.op("Shape", x, end=1), g.op("Shape", x, start=2, end=3)
        wide = g.op("Concat", batch, [KEY_HEADS, HEADS // KEY_HEADS], length, [SIZE], axis=0)
        x = g.op("Expand", g.op("Unsqueeze", x, [2]), wide)
        return g.op("Reshape", x, g.op("Concat", batch, [HEADS], length, [SIZE], axis=0))

    key, value = repeated(key), repeated(value)
    if style == "eager":
        scores = g.op("MatMul", query, g.op("Transpose", key, perm=[0, 1, 3, 2]))
        scores = g.op("Add", g.op("Div", scores, dtype(SIZE**0.5)), mask)
        weights = g.op("Softmax", g.op("Cast", scores, to=TensorProto.FLOAT))
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return g.op("MatMul", g.op("Cast", weights, to=code), value)
    outer, length = g.op("Shape", key, end=2), g.op("Shape", key, start=2, end=3)
    flat = g.op("Reshape", key, g.op("Concat", [-1], length, [SIZE], axis=0))
    shape = g.op("Concat", outer, [SIZE], length, axis=0)
    columns = g.op("Reshape", g.op("Transpose", flat, perm=[0, 2, 1]), shape)
    scores = g.op("MatMul", *(g.op("Mul", x, dtype(SIZE**-0.25)) for x in (query, columns)))
    weights = g.op("Softmax", g.op("Add", scores, mask))
    return g.op("MatMul", g.op("Where", g.op("IsNaN", weights), dtype(0), weights), value)


def merged_decoder(flag="use_cache_branch"):
    """As Optimum merges them: the branch with the cache gives longer keys."""
    g, info = Graph(17), helper.make_tensor_value_info
    projection, branches = g.const(g.data((8, 8)) / 3), {}
    for name in ("then_branch", "else_branch"):
        b = Graph(17, prefix=name)
        keys = b.op("MatMul", "x", projection)
        keys = b.op("Concat", "past", keys, axis=1) if name == "then_branch" else keys
        weights = b.op("Softmax", b.op("MatMul", "x", b.op("Transpose", keys, perm=[0, 2, 1])))
        results = [info(y, TensorProto.FLOAT, None) for y in (b.op("MatMul", weights, keys), keys)]
        branches[name] = helper.make_graph(b.nodes, name, [], results)
    g.nodes.append(helper.make_node("If", [flag], ["y", "present"], **branches))
    inputs = [
        info("x", TensorProto.FLOAT, ["batch", "length", 8]),
        info("past", TensorProto.FLOAT, ["batch", "past_length", 8]),
        info(flag, TensorProto.BOOL, [1]),
    ]
    feeds = [
        {"x": g.data((2, new, 8)), "past": g.data((2, old, 8)), flag: np.array([cached])}
        for new, old, cached in ((4, 1, False), (1, 4, True))
    ]
    return _model(g, inputs, [info(y, TensorProto.FLOAT, None) for y in ("y", "present")]), feeds
