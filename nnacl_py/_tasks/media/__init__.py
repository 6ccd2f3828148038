"""What a labelled row may hold, one file for each: texts, pixels, or a table's cells."""

from ..._model.model import Model
from ..._predicting.text_models import takes_text
from ..._provenance.meaning import meaning_of
from ...data._photo_tables import photo_column
from ..setup import Setup
from .medium import Medium
from .pixels import Pixels
from .tables import Tables
from .texts import Texts


def of_model(model: Model) -> type[Medium]:
    return Texts if takes_text(model) else Tables if meaning_of(model).columns else Pixels


def for_training(setup: Setup) -> type[Medium]:
    if setup.earlier is not None:
        return of_model(setup.earlier)
    if not setup.has_rows:
        return Pixels
    is_meant = setup.options.categories or setup.options.ignore_columns
    return Tables if is_meant or not photo_column(setup.parts.training) else Pixels
