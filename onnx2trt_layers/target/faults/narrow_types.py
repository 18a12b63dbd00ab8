"""Faults of the kernels for weights of 8 bits or fewer."""

from onnx2trt_layers.target.faults.entry import Fault, Reproducer

NARROW_WEIGHTS_IN_FP32 = Fault(
    "narrow_weights_in_fp32",
    network="an FP32 matrix product that is fused with the dequantizing of its weights",
    symptom="the engine builds, and finds no kernel when it runs",
    remedy="the weights are widened by a kernel of their own",
    reproducer=Reproducer(
        """(float[N, S, 384] x) => (y) <float k = {60}, float small = {0.01}> {
            sizes = Abs(w) large = Mul(sizes, k) codes = Cast<to = 2>(large) scales = Mul(s, small)
            some = Abs(z) many = Mul(some, k) zeros = Cast<to = 2>(many)
            y = com.microsoft.MatMulNBits<K = 384, N = 200, block_size = 128>(
                x, codes, scales, zeros
            )
        }""",
        {"w": (200, 3, 64), "s": (200, 3), "z": (200, 2)},
        [{"x": (1, 1, 384)}, {"x": (2, 3, 384)}, {"x": (3, 50, 384)}],
        faulty_forms={"narrow weights": "fused"},
    ),
)

FP8_SUMS_IN_FP16 = Fault(
    "fp8_sums_in_fp16",
    network="an FP16 matrix product of FP8 operands, with a scale for each column",
    symptom="the sums are rounded to FP16 before they are scaled, and overflow",
    remedy="they are dequantized to FP32, and the result is cast",
    reproducer=Reproducer(
        """(float16[16, 384] x) => (y) <float step = {0.02}, float least = {0.001}> {
            of_x = CastLike(step, x) w16 = CastLike(w, x)
            sizes = Abs(s) more = Mul(sizes, least) steps = Add(more, least)
            of_w = CastLike(steps, x)
            a8 = trt.TRT_FP8QuantizeLinear(x, of_x) a = trt.TRT_FP8DequantizeLinear(a8, of_x)
            b8 = trt.TRT_FP8QuantizeLinear(w16, of_w) b = trt.TRT_FP8DequantizeLinear(b8, of_w)
            y = MatMul(a, b)
        }""",
        {"w": (384, 208), "s": (208,)},
        faulty_forms={"quantization": "native"},
    ),
)
