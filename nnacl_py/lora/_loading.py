"""Reading adapters from PEFT's files."""

from collections.abc import Callable

from .._base import checks
from .._files.container import PathLike, blamed
from .._files.shards import opened_shards
from .._graph.tensor import Parameter
from .._model.model import Model, lock_of, network_of
from .._pretrained.checkpoint import Checkpoint
from .._pretrained.families import TIED_HEAD, family_of
from .._pretrained.folders import local_folder
from .._pretrained.heads import copy_rows, known_rows
from .._pretrained.peft_config import (
    PeftConfig,
    adapted_modules,
    module_path,
    touches_tie,
    weights_path,
)
from .._provenance.adapters import DOWN, UP
from .._provenance.meaning import meaning_of, origin_of, record
from .._provenance.origin import ADAPTER_FILES, stored_axes
from ..layers._base import parameters_of
from ._adapting import adaptable, adapted, check_model, peft_name, trained_head
from ._tying import tied_table, untied

TRANSPOSED = (1, 0)
Weights = dict[str, dict[str, Parameter]]  # by layer and key


def _plain_names(model: Model) -> Callable[[str], str]:
    spelled = family_of(origin.config).plain_name if (origin := origin_of(model)) else str
    return lambda name: spelled(module_path(name))


def _adapter_weights(model: Model, names: list[str], rank: int, file: Checkpoint) -> Weights:
    weights = Weights()
    for name in names:
        rows, columns = parameters_of(network_of(model).layers[name])["weight"].shape
        for end, shape in {DOWN: (rows, rank), UP: (rank, columns)}.items():
            weights[name + end] = {
                "weight": file.parameter(f"{name}{end}.weight", shape, TRANSPOSED)
            }
    return weights


def _whole_weights(model: Model, sources: dict[str, str | None], file: Checkpoint) -> Weights:
    """Reads the weights that replace the model's own.

    ``sources`` has the layers that take another's.
    """
    weights = Weights()
    for name, layer in network_of(model).layers.items():
        for key, own in parameters_of(layer).items():
            source = sources.get(name, name if f"{name}.{key}" in file else None)
            if source is not None:
                axes = stored_axes(origin_of(model), name, layer, key, own.ndim)
                parameter = file.parameter(f"{source}.{key}", own.shape, axes)
                weights.setdefault(name, {})[key] = parameter
    return weights


def _check_complete(model: Model, peft: PeftConfig, file: Checkpoint, weights: Weights) -> None:
    """The file must have all that its config promises for a pretrained model."""
    origin, module, bare = origin_of(model), peft_name(model), list[str]()
    if origin is not None:
        body = [name for name in adaptable(model) if name not in network_of(model).outer_names]
        bare = [module(name) for name in body if name + DOWN not in weights]
        for name, layer in network_of(model).layers.items():
            for key in parameters_of(layer).keys() - weights.get(name, {}).keys():
                if peft.saves_whole(module(name)):
                    raise ValueError(f"it lacks {module(name)}.{key}, which is in modules_to_save")
    peft.check_targets(list(adapted_modules(file).values()), bare)


def _take_meaning(tuned: Model, peft: PeftConfig, head: list[str]) -> None:
    """The adapters' classes take the model's order if it has their names, and else replace its."""
    facts = peft.facts_for(origin.task if (origin := origin_of(tuned)) else None)
    asked, own = meaning_of(tuned).classes or (), facts.get("classes", ())
    arrays = [array for name in head for array in tuned.get_layer(name).params.values()]
    rows = known_rows(asked, own)
    if {len(rows), len(own), *[array.shape[-1] for array in arrays]} == {len(asked)} and arrays:
        for array in arrays:
            copy_rows(rows, array, array)
        facts.pop("classes")
    record(tuned, **facts)


def _read(model: Model, peft: PeftConfig, file: Checkpoint, seed: int) -> Model:
    adapted_modules(file)  # which refuses the other kinds of adapters
    table, module, sources = tied_table(model), peft_name(model), dict[str, str | None]()
    if touches_tie(file, table):
        sources = peft.tied_sources(table, file)
        file.unread -= {_plain_names(model)(f"{name}.weight") for name in sources}
        if len(set(sources.values())) > 1 or f"{TIED_HEAD}{DOWN}.weight" in file:
            model = untied(model)
    layers = network_of(model).layers
    names = [name for name in adaptable(model) if f"{name}{DOWN}.weight" in file]
    whole = _whole_weights(model, sources, file)
    weights = whole | _adapter_weights(model, names, peft.adapters.rank, file)
    statistics = {
        f"{name}.{key}": file.array(f"{name}.{key}")
        for name, layer in layers.items()
        for key in layer.state
        if f"{name}.{key}" in file
    }
    if file.unread:
        raise ValueError(
            f"the model has no dense layer or weight for {checks.listing(sorted(file.unread), 3)}; "
            "give the base model and the task that the adapters were made for"
        )
    _check_complete(model, peft, file, weights)
    chosen = [n for n in whole if any(map(peft.saves_whole, (module(n), sources.get(n) or n)))]
    chosen += trained_head(model)
    trained = [name for name in layers if name in chosen and name not in names]
    tuned = adapted(model, peft.adapters._replace(layers=tuple(names)), weights, trained, seed)
    if statistics and set(tuned.load_state_dict(statistics, strict=False)) & set(statistics):
        raise ValueError("its running statistics do not suit the model")
    _take_meaning(tuned, peft, [name for name in trained_head(model)[-1:] if name in trained])
    return tuned


def load(model: Model, folder: PathLike, *, seed: int = 0) -> Model:
    """Makes a model as :func:`add` does, with the adapters and the head from PEFT's files.

    ``folder`` may be a name on the hub. ``seed`` drives dropout.
    """
    check_model("model", model, adapted=False)
    seed, folder = checks.seed(seed), local_folder(folder, ADAPTER_FILES)
    peft, path = PeftConfig.of_folder(folder), weights_path(folder)
    with opened_shards([path]) as shards, blamed(path), lock_of(model):
        return _read(model, peft, Checkpoint(shards, _plain_names(model)), seed)
