"""Train a classifier of digits, and write it for a device whose sensor sees them differently.

python examples/c/export_classifier.py FOLDER

The folder gets factory.nnacl, and samples.txt: on each line, a label and what that sensor reads.
"""

import sys
from pathlib import Path

import numpy as np

import nnacl_py as nn

folder = Path(sys.argv[1])
(x, y), _ = nn.data.load_digits()
x = x / 16

trainer = nn.Trainer(nn.models.mlp(x.shape[1:], 10))
trainer.fit(x, y, epochs=10, progress=False)
trainer.optimizer.lr = 3e-3  # for adapting quickly
trainer.export(folder / "factory.nnacl", x[:8], y[:8])

mirrored = x[:, :, ::-1].reshape(len(x), -1)
np.savetxt(folder / "samples.txt", np.column_stack([y, mirrored]), "%g")
