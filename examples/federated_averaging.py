"""Federated averaging: clients train on their own data, and share only their weights."""

import copy

import numpy as np

import nnacl_py as nn

CLIENTS = 4
ROUNDS = 15

(x, y), (x_test, y_test) = nn.data.load_digits()
shards = np.array_split(np.arange(len(x)), CLIENTS)
server = nn.models.mlp((8, 8, 1), 10)
clients = [nn.Trainer(copy.deepcopy(server), optimizer=nn.SGD(0.2), seed=i) for i in range(CLIENTS)]

for _ in range(ROUNDS):
    for client, rows in zip(clients, shards):
        client.model.load_state_dict(server.state_dict())
        client.fit(x[rows] / 16, y[rows], epochs=2, progress=False)
    states, sizes = (
        [client.model.state_dict() for client in clients],
        [len(rows) for rows in shards],
    )
    server.load_state_dict(
        {key: np.average([s[key] for s in states], 0, sizes) for key in states[0]}
    )
print(f"test accuracy {np.mean(server.predict(x_test / 16).argmax(1) == y_test):.4f}")
