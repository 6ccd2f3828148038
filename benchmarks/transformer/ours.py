"""Our side, through the public interface."""

import functools
from typing import Any

import nnacl_py as nn

from ..cases import CLASSES
from ..ours import Prepared
from .cases import RATE, Workload

set_num_threads = nn.set_num_threads


def trainer(case: Workload) -> nn.Trainer:
    settings = dict(case.settings)
    classes = CLASSES if case.task == "classify" else None
    weights = settings.pop("weights", "float32")
    model = nn.from_pretrained(case.source, case.task, classes=classes, weights=weights)
    if case.lora:
        model = nn.lora.add(model, case.lora)
    loss = nn.SoftmaxCrossEntropy(ignore_index=-100)
    return nn.Trainer(model, loss, nn.AdamW(RATE), **settings)


def step(case: Workload, head: dict[str, Any] | None) -> Prepared:
    own, (x, y) = trainer(case), case.inputs()
    for key, values in (head or {}).items():
        own.model.params[key][...] = values.T
    results = {} if head is None else {"loss": own.evaluate(x, y)["loss"]}
    return functools.partial(own.step, x, y), results
