"""Train on several processes or machines: mpiexec -n 2 python examples/data_parallel.py"""

import nnacl_py as nn
from nnacl_py.distributed import DataParallel

(x, y), (x_test, y_test) = nn.data.load_digits()
parallel = DataParallel(nn.Trainer(nn.models.cnn((8, 8, 1), 10)))
history = parallel.fit(x / 16, y, epochs=10, batch_size=64, validation=(x_test / 16, y_test))
if parallel.rank == 0:
    print(f"test accuracy {history['val_accuracy'][-1]:.4f}")
