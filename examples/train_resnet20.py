"""Train resnet20 on Fashion-MNIST, with flips, shifts and a cosine schedule."""

import argparse
import math

import nnacl_py as nn

BATCH = 64
SHIFT = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of Fashion-MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--rows", type=int, help="use only the first rows of each set")
    args = parser.parse_args()
    train, test = ((x[: args.rows], y[: args.rows]) for x, y in nn.data.load_idx_dataset(args.data))

    steps = args.epochs * math.ceil(len(train[0]) / BATCH)
    trainer = nn.Trainer(
        nn.models.resnet20(train[0].shape[1:], 10),
        nn.SoftmaxCrossEntropy(label_smoothing=0.1),
        nn.SGD(0.1, momentum=0.9, weight_decay=5e-4, nesterov=True),
        schedule=nn.CosineDecay(steps, warmup=steps // 20),
    )
    x = nn.data.Normalized(nn.data.Augmented(train[0], crop=SHIFT))
    validation = nn.data.Normalized(test[0]), test[1]
    history = trainer.fit(x, train[1], args.epochs, BATCH, validation=validation)
    print(f"test accuracy {history['val_accuracy'][-1]:.4f}")


if __name__ == "__main__":
    main()
