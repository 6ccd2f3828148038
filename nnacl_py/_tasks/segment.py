"""``segment``: a class for each pixel of a photo. Its parts load Pillow, so they load late."""

from typing import TYPE_CHECKING, Any

from .._base.extras import needs_extra
from .._model.model import Model
from .._training.losses import SoftmaxCrossEntropy
from .._training.trainer import Trainer
from ..data._mask_folders import IGNORED, mask_folders
from .kind import Kind, Result
from .options import Options
from .recipe import further_trainer
from .setup import Job, Setup

if TYPE_CHECKING:
    from .media.mask_answers import MaskAnswerer

LOSS = SoftmaxCrossEntropy(ignore_index=IGNORED)


class Segment(Kind):
    name, batch_size = "segment", 8
    flags, answer_flags = ("freeze", "ignore_value"), ("answers_path",)

    def fits(self, setup: Setup) -> bool:
        return not setup.takes_text and bool(mask_folders(setup.options.data))

    def job(self, setup: Setup) -> Job:
        with needs_extra("images", "Pillow"):
            from .media.mask_training import mask_job
        return mask_job(setup, LOSS)

    def trainer(self, model: Model) -> Trainer:
        return further_trainer(model, LOSS)

    def tested(self, job: Job, test: tuple[Any, Any]) -> Result:
        return self.answerer(job.trainer.model, Options("the model")).scored(test[1])

    def evaluated(self, model: Model, options: Options) -> Result:
        return self.answerer(model, options).evaluated()

    def answerer(self, model: Model, options: Options) -> "MaskAnswerer":
        with needs_extra("images", "Pillow"):
            from .media.mask_answers import MaskAnswerer
        return MaskAnswerer(model, options)
