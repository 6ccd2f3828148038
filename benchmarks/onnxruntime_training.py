"""Prints the milliseconds of ONNX Runtime Training's Adam steps, in its own environment.

python onnxruntime_training.py FOLDER THREADS STEPS

The folder has net.onnx, exported for training, and a batch as x.npy and y.npy.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.training import api, artifacts

folder, threads, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
if not (folder / "checkpoint").exists():
    model = onnx.load(folder / "net.onnx")
    names = [tensor.name for tensor in model.graph.initializer]
    statistics = [name for name in names if "running_" in name]
    artifacts.generate_artifacts(
        model,
        requires_grad=[name for name in names if name not in statistics],
        frozen_params=statistics,
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory=folder,
    )
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = threads, 3
state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
module = api.Module(folder / "training_model.onnx", state, session_options=options)
optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
batch, times = [np.load(folder / name) for name in ("x.npy", "y.npy")], []
for _ in range(count):
    start = time.perf_counter()
    module(*batch)
    optimizer.step()
    module.lazy_reset_grad()
    times.append(1e3 * (time.perf_counter() - start))
print(json.dumps(times))
