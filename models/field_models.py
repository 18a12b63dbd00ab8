"""Ten architectures that people deploy, at full size, with seeded weights and a dynamic batch.

    python -m models.field_models FOLDER [NAME ...]

They need torch, onnxscript, timm, transformers, diffusers and ultralytics.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from models.exporting import Export, Wrapped, seeded

#: The exporter takes an axis of 1 for a fixed one.
_BATCH = 2


def _batched(module: Any, call: Callable[..., Any] | None = None, **inputs: Any) -> Export:
    wrapped = Wrapped(module, call or (lambda module, *given: module(*given)[0]))
    return Export(wrapped, {name: (x, {0: "batch"}) for name, x in inputs.items()})


def _on_pictures(module: Any, side: int) -> Export:
    """Batch normalizations get the statistics of noise, or the outputs would die out."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.constant_(layer.weight, 0.5)
            nn.init.constant_(layer.bias, 0.5)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    image = torch.randn(_BATCH, 3, side, side)
    return _batched(module, lambda module, x: module(x), image=image)


def _on_tokens(module: Any) -> Export:
    ids = torch.randint(9000, (_BATCH, 256))
    return _batched(
        module,
        lambda module, ids, mask: module(input_ids=ids, attention_mask=mask)[0],
        input_ids=ids,
        attention_mask=(torch.arange(256) < torch.tensor([[256], [100]])).long(),
    )


def resnet50() -> Export:
    import timm

    return _on_pictures(timm.create_model("resnet50"), 224)


def yolo11s() -> Export:
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11s.yaml", verbose=False)
    vars(model.model[-1]).update(export=True, dynamic=True, format="onnx")
    return _on_pictures(model, 640)


def vit_base() -> Export:
    import timm

    return _on_pictures(timm.create_model("vit_base_patch16_224"), 224)


def sam_encoder() -> Export:
    from transformers import SamVisionConfig, SamVisionModel

    model = SamVisionModel(SamVisionConfig(initializer_range=0.02))
    return _batched(model, image=torch.randn(_BATCH, 3, 1024, 1024))


def bert_base() -> Export:
    from transformers import BertConfig, BertModel

    return _on_tokens(BertModel(BertConfig()))


def t5_encoder() -> Export:
    from transformers import T5Config, T5EncoderModel

    sizes = {"d_model": 768, "d_ff": 2048, "num_heads": 12, "num_layers": 12}
    return _on_tokens(T5EncoderModel(T5Config(**sizes, feed_forward_proj="gated-gelu")))


def whisper_encoder() -> Export:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072
    )
    return _batched(WhisperEncoder(config), mel=torch.randn(_BATCH, 80, 3000))


def conformer() -> Export:
    from transformers import Wav2Vec2ConformerConfig, Wav2Vec2ConformerModel

    config = Wav2Vec2ConformerConfig(hidden_size=512, num_attention_heads=8, intermediate_size=2048)
    return _batched(Wav2Vec2ConformerModel(config).encoder, frames=torch.randn(_BATCH, 500, 512))


def sd_unet() -> Export:
    from diffusers import UNet2DConditionModel

    return _batched(
        UNet2DConditionModel(cross_attention_dim=768),
        sample=torch.randn(_BATCH, 4, 64, 64),
        timestep=torch.tensor([500, 20]),
        encoder_hidden_states=torch.randn(_BATCH, 77, 768),
    )


def dit() -> Export:
    from diffusers import DiTTransformer2DModel

    return _batched(
        DiTTransformer2DModel(num_layers=12, sample_size=64),
        sample=torch.randn(_BATCH, 4, 64, 64),
        timestep=torch.tensor([500, 20]),
        class_labels=torch.tensor([3, 7]),
    )


FIELD_MODELS = {
    make.__name__: make
    for make in (
        *(resnet50, yolo11s, vit_base, sam_encoder, bert_base, t5_encoder),
        *(whisper_encoder, conformer, sd_unet, dit),
    )
}


def write(name: str, target: Path) -> None:
    """Exports one in FP32 with PyTorch's default exporter. Its weights go into a second file."""
    made, batch = seeded(FIELD_MODELS[name]), torch.export.Dim("batch")
    with torch.no_grad():
        torch.onnx.export(
            made.module,
            tuple(x for x, _ in made.inputs.values()),
            str(target),
            input_names=list(made.inputs),
            output_names=list(made.outputs),
            dynamic_shapes=(tuple({0: batch} for _ in made.inputs),),
            opset_version=18,
            dynamo=True,
            verbose=False,
        )


if __name__ == "__main__":
    for each in sys.argv[2:] or FIELD_MODELS:
        write(each, Path(sys.argv[1], f"{each}.onnx"))
