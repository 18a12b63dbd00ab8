"""Greedy text: python generate.py model.onnx tokenizer.json "The capital of France is" """

import sys
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

import onnx2trt_layers as o2t

LENGTH = 1024


def generate(engine: o2t.Engine, prompt: Sequence[int]) -> Iterator[int]:
    """Yields tokens until the cache is full."""
    assert engine.report is not None
    cache = {
        tensor.name: o2t.to_gpu(np.zeros(tensor.shapes.max, tensor.dtype))
        for tensor in engine.report.inputs
        if tensor.name.startswith("past") and tensor.shapes
    }
    ids, mask = np.array([prompt]), np.zeros((1, LENGTH), np.int64)
    outputs = None
    for length in range(len(prompt), LENGTH + 1):
        mask[0, :length] = 1
        is_token = ids.size == 1  # Those steps all have one shape, so one CUDA graph serves them.
        inputs = {"input_ids": ids, "attention_mask": mask, **cache}
        logits = engine.run(inputs, cuda_graph=is_token, outputs=outputs)["logits"]
        outputs = {"logits": logits} if is_token else None
        ids = logits.numpy()[:, -1:].astype(np.float32).argmax(-1)
        yield ids.item()


if __name__ == "__main__":
    from tokenizers import Tokenizer

    model, vocabulary, text = sys.argv[1:]
    tokenizer = Tokenizer.from_file(vocabulary)
    engine = o2t.convert(model, shapes={"batch_size": 1}, cache_length=LENGTH, cache="engines")
    print(text + tokenizer.decode(list(islice(generate(engine, tokenizer.encode(text).ids), 50))))
