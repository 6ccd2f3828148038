"""A variational autoencoder, which learns to draw digits from a few random numbers."""

import numpy as np

import nnacl_py as nn
from nnacl_py import functional as F

CODE_SIZE = 8


class Encoder(nn.Layer):
    """Gives the mean and the log variance of a picture's code."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Dense(128, activation="relu")
        self.mean, self.log_variance = nn.Dense(CODE_SIZE), nn.Dense(CODE_SIZE)

    def call(self, x: nn.Tensor) -> list[nn.Tensor]:
        features = self.hidden(x)
        return [self.mean(features), self.log_variance(features)]


def negative_elbo(outputs: dict[str, nn.Tensor], pixels: nn.Tensor) -> nn.Tensor:
    """The pixels' squared error, plus the codes' divergence from standard normal ones."""
    mean, log_variance = outputs["mean"], outputs["log_variance"]
    error = F.sum((outputs["picture"] - pixels) ** 2, axis=1) / (2 * 0.2**2)
    divergence = F.sum(mean**2 + F.exp(log_variance) - log_variance - 1, axis=1) / 2
    return F.mean(error + divergence)


decoder = nn.Sequential(
    [nn.Dense(128, activation="relu"), nn.Dense(64, activation="sigmoid")], (CODE_SIZE,), seed=1
)
pixels = nn.Input((64,))
mean, log_variance = Encoder()(pixels)
code = mean + F.exp(log_variance / 2) * F.random_normal_like(mean)
model = nn.Model(pixels, {"picture": decoder(code), "mean": mean, "log_variance": log_variance})

x, x_test = (pictures.reshape(-1, 64) / 16 for pictures, _ in nn.data.load_digits())
nn.Trainer(model, nn.GraphLoss(negative_elbo), nn.Adam(3e-3)).fit(x, x, epochs=60, progress=False)

drawn = decoder.predict(np.random.default_rng(0).standard_normal((8, CODE_SIZE)))
for row in np.hstack(list(drawn.reshape(-1, 8, 8))):
    print("".join(" .+#"[round(3 * value)] for value in row))

error = decoder.predict(model.predict(x_test)["mean"]) - x_test
print(f"test variance explained {1 - np.mean(error**2) / x_test.var(0).mean():.4f}")
