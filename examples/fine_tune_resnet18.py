"""Fine-tune a pretrained ResNet-18 on Fashion-MNIST: first a new head, then the whole network.

Without --weights, it downloads timm/resnet18.a1_in1k, which needs `pip install huggingface_hub`.
"""

import argparse
from typing import Any

import nnacl_py as nn

BATCH = 32
HEAD_LR, WHOLE_LR = 3e-3, 1e-3


def pretrained_weights() -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def prepared(folder: str, rows: int, size: int) -> list[tuple[nn.data.Normalized, Any]]:
    """The training and test sets, resized and normalised as the weights expect."""
    return [
        (
            nn.data.Normalized(x[:rows], nn.data.IMAGENET_MEAN, nn.data.IMAGENET_STD, size=size),
            y[:rows],
        )
        for x, y in nn.data.load_idx_dataset(folder)
    ]


def with_new_head(weights: str, size: int) -> nn.Model:
    base = nn.models.resnet18((size, size, 3), 1000)
    base.load_torch_weights(weights)
    return nn.Model(base.input, nn.Dense(10, name="fc")(base.get_tensor("avgpool")))


def fine_tune(model: nn.Model, x: Any, y: Any) -> nn.Trainer:
    """The rows are in random order already, so PyTorch can follow the same batches."""
    for layer in model.layers[:-1]:
        layer.trainable = False
    nn.Trainer(model, optimizer=nn.Adam(HEAD_LR)).fit(x, y, 1, BATCH, shuffle=False)

    model.trainable = True
    trainer = nn.Trainer(
        model, optimizer=nn.Adam(WHOLE_LR), schedule=nn.CosineDecay(len(x) // BATCH)
    )
    trainer.fit(x, y, 1, BATCH, shuffle=False)
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of Fashion-MNIST's IDX files")
    parser.add_argument("--weights", help="a safetensors file with torchvision's names")
    parser.add_argument("--rows", type=int, default=9600, help="of each set")
    parser.add_argument("--size", type=int, default=64)
    args = parser.parse_args()
    train, test = prepared(args.data, args.rows, args.size)
    trainer = fine_tune(with_new_head(args.weights or pretrained_weights(), args.size), *train)
    print(f"test accuracy {trainer.evaluate(*test)['accuracy']:.4f}")


if __name__ == "__main__":
    main()
