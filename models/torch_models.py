"""Well-known architectures, with dynamic axes and seeded random weights."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from models.exporting import Export, Wrapped
from models.language_models import SMOLLM2

_BATCH = {0: "batch"}
_IMAGE = {0: "batch", 2: "height", 3: "width"}


def unet() -> Export:
    def block(inputs: int, maps: int) -> Any:
        layers = [
            (nn.Conv2d(n, maps, 3, padding=1, bias=False), nn.BatchNorm2d(maps), nn.ReLU())
            for n in (inputs, maps)
        ]
        return nn.Sequential(*layers[0], *layers[1])

    def forward(parts: Any, x: Any) -> Any:
        skips = []
        for down in parts["down"][:-1]:
            skips.append(down(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = parts["down"][-1](x)
        for up, merge in zip(parts["up"], parts["merge"], strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return parts["head"](x)

    widths = [32, 64, 128, 256]
    parts = {
        "down": nn.ModuleList(map(block, [3, *widths], [*widths, 512])),
        "up": nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[::-1]),
        "merge": nn.ModuleList(block(2 * n, n) for n in widths[::-1]),
        "head": nn.Conv2d(32, 2, 1),
    }
    return Export(
        Wrapped(nn.ModuleDict(parts), forward), {"image": (torch.randn(2, 3, 64, 96), _IMAGE)}
    )


def dcgan() -> Export:
    layers = [nn.ConvTranspose2d(100, 512, 4, bias=False)]
    for inputs, maps in [(512, 256), (256, 128), (128, 64), (64, 3)]:
        layers += [
            nn.BatchNorm2d(inputs),
            nn.ReLU(),
            nn.ConvTranspose2d(inputs, maps, 4, 2, 1, bias=False),
        ]
    return Export(nn.Sequential(*layers, nn.Tanh()), {"noise": (torch.randn(2, 100, 1, 1), _BATCH)})


def fsrcnn() -> Export:
    layers = [nn.Conv2d(1, 56, 5, padding=2), nn.PReLU(56), nn.Conv2d(56, 12, 1), nn.PReLU(12)]
    for _ in range(4):
        layers += [nn.Conv2d(12, 12, 3, padding=1), nn.PReLU(12)]
    layers += [nn.Conv2d(12, 56, 1), nn.PReLU(56), nn.ConvTranspose2d(56, 1, 9, 3, 4, 2)]
    return Export(nn.Sequential(*layers), {"image": (torch.randn(2, 1, 24, 32), _IMAGE)})


def hifigan() -> Export:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5HifiGanConfig(
        upsample_rates=[8, 8, 2, 2], upsample_kernel_sizes=[16, 16, 4, 4], normalize_before=False
    )
    return Export(
        SpeechT5HifiGan(config), {"mel": (torch.randn(2, 12, 80), {0: "batch", 1: "frames"})}
    )


def _classifier(model: Any) -> Export:
    module = Wrapped(model, lambda model, image: model(image).logits)
    return Export(module, {"image": (torch.randn(2, 3, 224, 224), _BATCH)})


def resnet50() -> Export:
    from transformers import ResNetConfig, ResNetForImageClassification

    return _classifier(ResNetForImageClassification(ResNetConfig(num_labels=1000)))


def vit() -> Export:
    """ViT-Small."""
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=384, num_attention_heads=6, intermediate_size=1536, num_labels=1000
    )
    return _classifier(ViTForImageClassification(config))


def whisper_encoder() -> Export:
    """Of Whisper tiny."""
    from transformers import WhisperConfig, WhisperModel

    module = Wrapped(WhisperModel(WhisperConfig()).encoder, lambda model, mel: model(mel)[0])
    return Export(module, {"mel": (torch.randn(2, 80, 3000), _BATCH)})


def gpt2_step() -> Export:
    """GPT-2 cut to four layers of width 256, with its key-value cache as inputs and outputs."""
    from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

    depth = 4

    def forward(model: Any, ids: Any, mask: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for layer in range(depth):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    names = [f"{kind}_{layer}" for layer in range(depth) for kind in ("key", "value")]
    inputs = {
        "input_ids": (torch.randint(1000, (2, 3)), {0: "batch", 1: "sequence"}),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
        **{f"past_{name}": (torch.randn(2, 4, 5, 64), {0: "batch", 2: "past"}) for name in names},
    }
    model = GPT2LMHeadModel(GPT2Config(n_layer=depth, n_embd=256, n_head=4))
    return Export(Wrapped(model, forward), inputs, ("logits", *(f"present_{n}" for n in names)))


def dinov2() -> Export:
    """With its published weights."""
    from transformers import Dinov2Model

    module = Wrapped(Dinov2Model.from_pretrained("facebook/dinov2-small"), lambda m, x: m(x)[0])
    return Export(module, {"image": (torch.randn(2, 3, 224, 280), _IMAGE)})


def detr() -> Export:
    """With its published weights."""
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    module = Wrapped(model, lambda model, image: model(image)[:2])
    return Export(module, {"image": (torch.randn(2, 3, 224, 288), _IMAGE)}, ("logits", "boxes"))


def smollm2() -> Export:
    """SmolLM2-135M with its published weights, and no cache."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    module = Wrapped(model, lambda model, ids: model(ids, use_cache=False).logits)
    ids = torch.randint(1000, (2, 9)), {0: "batch", 1: "sequence"}
    return Export(module, {"input_ids": ids}, ("logits",))


def smollm2_step() -> Export:
    """The same in FP16, with its key-value cache as inputs and outputs."""
    from transformers import AutoModelForCausalLM, DynamicCache

    def forward(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, mask, positions, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    names = [f"{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    new, old = {0: "batch_size", 1: "sequence_length"}, {0: "batch_size", 2: "past_sequence_length"}
    inputs = {
        "input_ids": (torch.randint(1000, (2, 3)), new),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), new | {1: "total_sequence_length"}),
        "position_ids": (torch.arange(5, 8).repeat(2, 1), new),
        **{f"past_key_values.{name}": (torch.randn(2, 3, 5, 64).half(), old) for name in names},
    }
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float16)
    return Export(Wrapped(model, forward), inputs, ("logits", *(f"present.{n}" for n in names)))
