"""``regress``: a number for each item.

Training is that on standardised labels, but the last layer holds their mean and spread from the
start. So the model gives the labels' own units at every moment, and in every format.
"""

import functools
import glob
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.reading import read_rows
from .._base.tables import Table
from .._model.model import Model
from .._provenance.meaning import meaning_of, record
from .._training.losses import MeanSquaredError
from .._training.plots import Panel, draw_scatter
from .._training.trainer import Trainer
from ..data._dataset import Dataset
from ..data._label_forms import are_numbers, may_be_quantities
from ..data._quantities import Quantities
from .answers import Answers, output_count, output_names
from .kind import Line, Result
from .labelled import Labelled
from .media.medium import Outputs
from .options import Options
from .recipe import further_trainer, new_trainer
from .setup import Job, Setup
from .starting_model import head_name

ROWS_TRIED, ROWS_AT_ONCE = 256, 32
# Below these, float32 cannot tell the labels apart: as a share of their mean, and by itself.
LEAST_SHARE, LEAST_SPREAD = 1e-6, 1e-12


def _outputs(model: Model, x: Any, rows: Array) -> Array:
    batches = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
    return np.concatenate([model.predict(read_rows(x, batch)) for batch in batches]).ravel()


def _line_for_trained_head(model: Model, x: Any, y: Array, has_bias: bool) -> tuple[float, float]:
    """A head in other units, as a reranker's logit, gets the line that fits some rows best."""
    rows = np.unique(np.linspace(0, len(y) - 1, ROWS_TRIED).astype(int))
    given, wanted = _outputs(model, x, rows).astype(float), y[rows]
    if np.mean((given - wanted) ** 2) < wanted.var():
        return 1, 0
    slope, offset = np.linalg.lstsq(np.c_[given, np.full(len(rows), has_bias)], wanted, None)[0]
    return slope, offset


def _in_units_of(spread: float, trainer: Trainer) -> Trainer:
    """Lets the last layer move as it would on standardised labels."""
    optimizer: Any = trainer.optimizer
    if spread != 1 and (head := head_name(trainer.model)):
        pattern = f"{glob.escape(head)}.*"
        factor = optimizer.groups.get(pattern, {}).get("lr_factor", 1)
        optimizer.groups = {pattern: {"lr_factor": factor * spread, "eps": optimizer.eps / spread}}
        trainer.clip_norm = trainer.clip_norm and trainer.clip_norm / min(spread, 1)
    return trainer


def _shown(value: float) -> str:
    return f"{value:.4f}" if value == 0 or abs(value) >= 0.1 else f"{value:.4g}"


class Regress(Labelled):
    name, labelling, flags = "regress", Quantities, ("freeze",)

    def fits(self, setup: Setup) -> bool:
        if (cells := self.label_cells(setup)) is None:
            return False
        is_own = setup.earlier is not None and self.claims(setup.earlier)
        return are_numbers(cells) if is_own else may_be_quantities(cells)

    def outputs(self, setup: Setup, dataset: Dataset) -> tuple[Dataset, Outputs]:
        y = dataset.train.labels.astype(float)
        if y.std() <= max(LEAST_SHARE * abs(y.mean()), LEAST_SPREAD):
            raise ValueError(
                f"the training labels of {dataset.train.name} are all about {y.mean():g}; "
                "a regression needs numbers that differ within their first six digits"
            )
        return dataset, 1

    def first_trainer(self, model: Model, setup: Setup, x: Any, y: Array) -> Trainer:
        if (head := head_name(model)) is None or model.output_shape != (1,):
            raise ValueError(
                f"a regression needs a --model that ends in Dense, unlike {setup.source}"
            )
        y, bias = y.astype(float).ravel(), model.params.get(f"{head}.bias")
        offset = 0.0 if bias is None else float(y.mean())  # a decoder's head has none
        slope = spread = float(np.sqrt(np.mean((y - offset) ** 2)))
        if setup.earlier is not None and setup.earlier.output_shape == (1,):
            slope, offset = _line_for_trained_head(model, x, y, bias is not None)
        model.params[f"{head}.weight"][...] *= slope
        if bias is not None:
            bias[...] = bias * slope + offset
        record(model, spread=spread)
        return _in_units_of(
            spread, new_trainer(model, setup.options, MeanSquaredError(unit=spread))
        )

    def trainer(self, model: Model) -> Trainer:
        spread = meaning_of(model).spread or 1
        return _in_units_of(spread, further_trainer(model, MeanSquaredError(unit=spread)))

    def summary(self, dataset: Dataset) -> str:
        y = dataset.train.labels.astype(float)
        return f"with labels from {y.min():g} to {y.max():g}, of mean {y.mean():g} ± {y.std():g}"

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        (x, y), model = test, job.trainer.model
        given = _outputs(model, x, np.arange(len(y)))[:, None]
        return self.scored(y, given, list(meaning_of(model).classes or ()))

    def answers(self, model: Model, options: Options) -> Answers:
        if output_count(model, options.model) > 1:
            return Answers(output_names(model, options.model))
        names = meaning_of(model).classes or ()
        return Answers(list(names) if len(names) == 1 else ["value"])

    def header(self, names: list[str]) -> list[str]:
        return names

    def line(self, answer: Array, names: list[str]) -> Line:
        return Line([], [str(value) for value in answer])

    def evaluated(self, model: Model, options: Options) -> Result:
        if (count := output_count(model, options.model)) > 1:
            raise ValueError(f"{options.model} gives {count} values a row, and evaluate scores one")
        return super().evaluated(model, options)

    def scored(self, labels: Array, decided: Array, names: list[str]) -> Result:
        truth, given = labels.astype(float).ravel(), decided.astype(float).ravel()
        rmse, spread = np.sqrt(np.mean((given - truth) ** 2)), truth.std()
        explained = f"{1 - (rmse / spread) ** 2:.4f}" if spread else "-"
        rows = [
            ("Answer", "RMSE", "MAE", "R²"),
            ("The model's", _shown(rmse), _shown(abs(given - truth).mean()), explained),
            ("Always the mean", _shown(spread), _shown(abs(truth - truth.mean()).mean()), "0.0000"),
        ]
        panel = Panel(functools.partial(draw_scatter, truth, given, names[0], f"RMSE {rmse:.4g}"))
        table = [*Table(rows, 1).as_text().splitlines(), ""]
        return Result(f"test rmse {_shown(rmse)}", table, panel=panel)
