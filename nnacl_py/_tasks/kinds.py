"""The list of the kinds, and the choice among them."""

from .._model.model import Model
from .._provenance.meaning import meaning_of
from .._training.trainer import Trainer
from ..data._rows.record import Choices
from .answers import is_presented_as_classifier, output_count
from .classify import Classify
from .embed import Embed
from .generate import Generate
from .kind import Answerer, Kind, Result
from .labelled import Labelled
from .multilabel import Multilabel
from .options import Options, refuse
from .prefer import Prefer
from .regress import Regress
from .segment import Segment
from .setup import Job, Setup
from .tag import Tag

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        Classify(),
        Multilabel(),
        Regress(),
        Tag(),
        Embed(),
        Segment(),
        Generate(),
        Prefer(),
    )
}
# Those as which any row of outputs can be read.
OF_ROWS = tuple(name for name, kind in KINDS.items() if isinstance(kind, Labelled))
# The flags of `train` that only some kinds take, with the reason that the others give.
OWN_FLAGS = {
    "beta": "is for preferences",
    "balance": "is for classifiers",
    "freeze": "is for classifiers and other models with a head",
    "ignore_value": "is for masks",
}
# Likewise for `predict`, by their names among the options.
ANSWER_FLAGS = {
    "answers_path": "--output is for vectors and masks, and other answers are printed",
    "prompt_name": "--prompt-name (in Python, prompt_name=) is for embeddings",
}


def _candidates(setup: Setup) -> list[Kind]:
    return [KINDS[setup.options.task]] if setup.options.task else list(KINDS.values())


def _columns(setup: Setup) -> Choices:
    choices = (tuple(names) for kind in _candidates(setup) for names in kind.columns(setup))
    return list(dict.fromkeys(choices))


def kind_of(model: Model | None) -> Kind | None:
    return next((kind for kind in KINDS.values() if model is not None and kind.claims(model)), None)


def _chosen(setup: Setup) -> Kind:
    if setup.options.task:
        return KINDS[setup.options.task]
    fitting, own = [kind for kind in KINDS.values() if kind.fits(setup)], kind_of(setup.earlier)
    if len(fitting) == 1:
        return fitting[0]
    if own in fitting and own is not None:
        return own
    if fitting:
        tasks = " or ".join(f"--task {kind.name}" for kind in fitting)
        raise ValueError(f"{setup.options.data} fits several tasks; give {tasks}")
    return own or KINDS["classify"]  # which then says what the data lacks


def prepared(
    options: Options, start: Model | None, resumed: Trainer | None
) -> tuple[Kind, Setup, Job]:
    """Settles the kind of a training run, and makes its job."""
    kind = _chosen(setup := Setup(options, start, resumed, _columns))
    for name in sorted(OWN_FLAGS.keys() - kind.flags):
        refuse(options, [name], f"{OWN_FLAGS[name]}, and the task is {kind.name}")
    trained = [own.name for own in KINDS.values() if resumed and own.trains_with(resumed)]
    if trained and kind.name not in trained:
        raise ValueError(
            f"the checkpoint was trained for another task than {kind.name}: {trained[0]}"
        )
    return kind, setup, kind.job(setup)


def evaluated(model: Model, options: Options) -> Result:
    """A model that does not say is taken for what labels usually are."""
    kind = KINDS[options.task] if options.task else kind_of(model) or KINDS["classify"]
    return kind.evaluated(model, options)


def answerer_of(model: Model, options: Options) -> tuple[Kind, Answerer]:
    """Puts a model to work. A task among the options overrules its own."""
    own, task = kind_of(model), options.task
    if task is not None and task not in (*OF_ROWS, meaning_of(model).task):
        raise ValueError(f"task must be one of {', '.join(OF_ROWS)}, not {task!r:.60}")
    if (kind := KINDS.get(task) if task else own) is None:
        output_count(model, options.model)  # one that gives no row has its own error
        if not is_presented_as_classifier(model):
            raise ValueError(
                f"{options.model} does not say what its outputs mean; give --task "
                f"{', '.join(OF_ROWS)} (in Python, task=), or set metadata['task'] before "
                "saving it"
            )
        kind = KINDS["classify"]
    for name, reason in ANSWER_FLAGS.items():
        if getattr(options, name) and name not in kind.answer_flags:
            raise ValueError(f"{reason}; the task is {kind.name}")
    return kind, kind.answerer(model, options)
