"""The score of ``nnacl train`` for each kind of task, beside the same recipe in its usual library.

python -m benchmarks.task_scores [--seeds N] [tables] [photos] [texts]
"""

import argparse
import contextlib
import io
import math
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn import metrics, neural_network, preprocessing

from nnacl_py._cli.command import main as nnacl

from . import task_data

ENCODER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
LENGTH, EPOCHS, TABLE_EPOCHS = 32, 3, 30

# Given the table, which rows are for training, and the targets: the other rows' outputs.
Peer = Callable[[pd.DataFrame, Any, Any, str, int, Path], Any]


def scikit_learn(table: pd.DataFrame, train: Any, y: Any, task: str, seed: int, _: Path) -> Any:
    x = table.drop(columns=["label", "split"])
    numbers = x.select_dtypes("number")
    scaled = (numbers - numbers[train].mean()) / numbers[train].std(ddof=0).replace(0, np.inf)
    gaps = numbers.isna().loc[:, numbers.isna().any()]
    words = [pd.get_dummies(x[name]) for name in x.columns.difference(numbers.columns)]
    x = pd.concat([scaled.fillna(0), gaps, *words], axis=1).to_numpy(np.float32)
    kind = neural_network.MLPRegressor if task == "regress" else neural_network.MLPClassifier
    model = kind(hidden_layer_sizes=(256, 128), alpha=0, batch_size=64, random_state=seed)
    model.set_params(max_iter=TABLE_EPOCHS)
    return model.fit(x[train], y[train].squeeze()).predict(x[~train])


def _decided(logits: Any, task: str) -> Any:
    return logits.numpy() if task == "regress" else logits.numpy() > 0


def _fitted(
    forward: Callable[[Any], Any],
    step: Callable[[], None],
    train: Any,
    y: Any,
    task: str,
    size: int,
) -> Any:
    import torch

    loss = torch.nn.MSELoss() if task == "regress" else torch.nn.BCEWithLogitsLoss()
    targets, rows = torch.tensor(y, dtype=torch.float32), torch.tensor(np.flatnonzero(train))
    for _ in range(EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(size):
            loss(forward(batch), targets[batch]).backward()
            step()
    with torch.no_grad():
        tested = torch.tensor(np.flatnonzero(~train)).split(64)
        return _decided(torch.cat([forward(batch) for batch in tested]), task)


def pytorch(table: pd.DataFrame, train: Any, y: Any, task: str, seed: int, folder: Path) -> Any:
    import torch
    from torch import nn

    torch.manual_seed(seed)
    pixels = np.stack(
        [np.asarray(Image.open(folder / name).convert("RGB")) for name in table.image]
    )
    x = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, y.shape[1])),
    )
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return _fitted(lambda rows: model(x[rows]), step, train, y, task, 64)


def transformers(table: pd.DataFrame, train: Any, y: Any, task: str, seed: int, _: Path) -> Any:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(seed)
    name = RERANKER if "text_pair" in table else ENCODER
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=y.shape[1])
    groups = [
        {"params": model.bert.parameters()},
        {"params": model.classifier.parameters(), "lr": 1e-3},
    ]
    optimizer, steps = (
        torch.optim.Adam(groups, 1e-4, fused=True),
        EPOCHS * math.ceil(train.sum() / 16),
    )

    def factor(done: int) -> float:
        halvings = sum(done >= math.ceil(share * steps) for share in (0.7, 0.8, 0.9))
        return min(1, (done + 1) / int(0.05 * steps)) / 2**halvings

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)

    def forward(rows: Any) -> Any:
        texts = [table[c].iloc[rows.numpy()].tolist() for c in ("text", "text_pair") if c in table]
        ids = tokenizer(
            *texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt"
        )
        return model.train(torch.is_grad_enabled())(**ids).logits

    def step() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return _fitted(forward, step, train, y, task, 16)


def theirs(peer: Peer, table: pd.DataFrame, task: str, seed: int, folder: Path) -> float:
    train = (table.split == "train").to_numpy()
    if task == "multilabel":
        sets = [filter(None, names.split("|")) for names in table.label]
        y = preprocessing.MultiLabelBinarizer().fit_transform(sets)
        return metrics.f1_score(
            y[~train], peer(table, train, y, task, seed, folder), average="micro"
        )
    y = table.label.to_numpy()[:, None]
    if task == "classify":
        return metrics.accuracy_score(y[~train], peer(table, train, y, task, seed, folder))
    z = (y - y[train].mean()) / (std := y[train].std())
    return std * metrics.root_mean_squared_error(
        z[~train], peer(table, train, z, task, seed, folder)
    )


def ours(table: pd.DataFrame, task: str, flags: str, seed: int, folder: Path) -> float:
    table.to_csv(folder / "table.csv", index=False)
    command = f"train --task {task} --seed {seed} {flags}".split()
    output = tempfile.mkdtemp(dir=folder) + "/model.safetensors"
    with (
        contextlib.redirect_stdout(out := io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = nnacl([*command, "--data", str(folder / "table.csv"), "--output", output])
    assert status == 0, err.getvalue()
    Path(output).unlink()
    return float(out.getvalue().split()[-1])


def cases(folder: Path) -> dict[str, list[tuple[str, str, str, Peer, Callable[..., pd.DataFrame]]]]:
    tables = {
        "wine": "classify",
        "breast_cancer": "classify",
        "diabetes": "regress",
        "digits": "multilabel",
    }
    texts = {"regress": ENCODER, "multilabel": ENCODER, "classify": RERANKER}
    return {
        "tables": [
            (
                name,
                task,
                "",
                scikit_learn,
                lambda task, seed, name=name: task_data.numbers(name, task, seed),
            )
            for name, task in tables.items()
        ],
        "photos": [
            (
                "Fashion-MNIST",
                task,
                f"--size 28 --epochs {EPOCHS}",
                pytorch,
                lambda task, _: task_data.photos(task, folder),
            )
            for task in ("regress", "multilabel")
        ],
        "texts": [
            (
                "WordNet",
                task,
                f"--model {name} --max-length {LENGTH}",
                transformers,
                task_data.texts,
            )
            for task, name in texts.items()
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["tables", "photos", "texts"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # scikit-learn's, that its epochs ran out
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for data, task, flags, peer, table_of in (c for g in args.groups for c in cases(folder)[g]):
            scores = [
                (ours(table, task, flags, seed, folder), theirs(peer, table, task, seed, folder))
                for seed in range(args.seeds)
                for table in [table_of(task, seed)]
            ]
            own, other = np.mean(scores, 0)
            print(f"{data}, {task}: {own:.4f}; {peer.__name__} {other:.4f}", flush=True)


if __name__ == "__main__":
    main()
