"""Generate text with the 4-bit SmolLM2, beside transformers: python -m benchmarks.generation

It needs torch and transformers. The peer is the same architecture in FP16 with random weights, a
static cache and torch.compile. Our tokens are also compared with onnxruntime's choices.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime

import onnx2trt_layers as o2t
from benchmarks.gpu import require_gpu
from models.catalog import fetch
from models.examples.generate import LENGTH, generate
from onnx2trt_layers.runtime.timing import in_turns
from onnx2trt_layers.target import cuda

#: "Once upon a time, in a small village"
PROMPT = (6403, 1980, 253, 655, 28, 281, 253, 1165, 6560)
_COMPARED, _TIMED = 50, 128


def shortfalls(model: Path, tokens: Sequence[int]) -> list[float]:
    """For each token, how far its logit is under the top one of onnxruntime on the same prefix."""
    session, ids = onnxruntime.InferenceSession(model), np.array([[*PROMPT, *tokens[:-1]]])
    empty = {each.name: np.zeros((1, 3, 0, 64), np.float16) for each in session.get_inputs()[2:]}
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty}
    rows = session.run(["logits"], feeds)[0][0, len(PROMPT) - 1 :].astype(np.float32)
    return [float(row.max() - row[token]) for row, token in zip(rows, tokens, strict=True)]


def _peers() -> dict[str, Callable[[], float]]:
    """Each gives the seconds that it takes for `_TIMED` tokens after the prompt's own."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    model, cache = LlamaForCausalLM(config).half().cuda().eval(), StaticCache(config, LENGTH)

    def forward(ids: Any, positions: Any) -> Any:
        return model(ids, position_ids=positions, past_key_values=cache).logits[:, -1:].argmax(-1)

    step = torch.compile(forward, mode="reduce-overhead", fullgraph=True)

    def loop() -> float:
        with torch.no_grad():
            cache.reset()
            positions = torch.arange(LENGTH, device="cuda")[None]
            ids = forward(torch.tensor([PROMPT], device="cuda"), positions[:, : len(PROMPT)])
            ids.item()
            began = time.perf_counter()
            for place in range(len(PROMPT), len(PROMPT) + _TIMED):
                ids = step(ids.clone(), positions[:, place : place + 1].clone())
                ids.item()
        return time.perf_counter() - began

    def generated() -> float:
        seconds, ids = [], torch.tensor([PROMPT], device="cuda")
        for count in (4, 4 + _TIMED):  # The difference leaves out the prompt and the set-up.
            cache.reset()
            began = time.perf_counter()
            model.generate(
                ids, past_key_values=cache, min_new_tokens=count, max_new_tokens=count
            ).cpu()
            seconds.append(time.perf_counter() - began)
        assert hasattr(model, "_compiled_call"), "transformers did not compile the model"
        return seconds[1] - seconds[0]

    return {"transformers' generate": generated, "transformers in a bare loop": loop}


def _ours(engine: o2t.Engine) -> float:
    tokens = generate(engine, PROMPT)
    list(islice(tokens, 4))  # The prompt, and the steps that record the graph.
    with mock.patch.object(cuda, "DeviceBuffer", wraps=cuda.DeviceBuffer) as allocate:
        began = time.perf_counter()
        list(islice(tokens, _TIMED))
        seconds = time.perf_counter() - began
    assert not allocate.called, "a step allocated GPU memory"
    return seconds


def main() -> None:
    require_gpu()
    model = fetch("smollm2-int4")
    with ThreadPoolExecutor() as pool:
        options: Any = {"shapes": {"batch_size": 1}, "cache_length": LENGTH, "verify": False}
        converting, peers = pool.submit(o2t.convert, model, **options), _peers()
        for clock in peers.values():
            clock()
    engine = converting.result()
    gaps = shortfalls(model, list(islice(generate(engine, PROMPT), _COMPARED)))
    print(f"{gaps.count(0)} of {len(gaps)} tokens are onnxruntime's top choice.", end=" ")
    print(f"The logits of the others are under it by {[gap for gap in gaps if gap]}.")
    clocks = {"ours": lambda: _ours(engine), **peers}
    for name, seconds in zip(clocks, in_turns(list(clocks.values()), 5), strict=True):
        print(f"{name}: {_TIMED / statistics.median(seconds):.0f} tokens/s on {cuda.device_name()}")


if __name__ == "__main__":
    main()
