"""Folders of photos: which hold the classes, and which are held out."""

import os

from .. import data
from .._base import checks
from .._base.framing import Framing
from ..data._image_folder import images_under, subfolders
from .dataset import Dataset, TestSet
from .splits import HELD_OUT, SPLITS, TRAINING, every_fifth, ranked


def unwrapped(folder: str) -> str:
    """Unpacking an archive often leaves a folder that holds only one other."""
    while len(names := subfolders(folder)) == 1:
        if not subfolders(inner := os.path.join(folder, names[0])):
            break
        folder = inner
    return folder


def _folders_for(splits: tuple[str, ...], folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in ranked(subfolders(folder), splits)]


def _training_folder(folder: str) -> str | None:
    """One that holds folders, since "train" may be a class."""
    nested = [path for name in subfolders(folder) if subfolders(path := os.path.join(folder, name))]
    found = [path for path in _folders_for(TRAINING, folder) if path in nested]
    if not found:
        return None
    name = os.path.basename(found[0]).lower()
    if name == "train" or (name == "training" and len(nested) == 1):
        return found[0]
    if not _folders_for(HELD_OUT, folder):  # classes such as "toy_train" may have folders too
        return None
    if len(found) > 1 and name != "training":
        raise ValueError(f"{' and '.join(found)} may each be the training set; name one 'train'")
    return found[0]


def _classes_in(folder: str) -> set[str]:
    return {name for name in subfolders(folder) if any(images_under(os.path.join(folder, name)))}


def _test_folder(candidates: list[str], classes: list[str]) -> str | None:
    """The first that is labelled. Unlabelled images lie loose, or in one folder of any name."""
    contents = {
        place: _classes_in(place) for path in candidates for place in (path, unwrapped(path))
    }
    labelled = [place for place, names in contents.items() if names.intersection(classes)]
    # Only under a bare name are other classes a mistake: "test_plots" may hold anything.
    labelled += [
        path
        for path in candidates
        if len(contents[path]) > 1 and os.path.basename(path).lower() in HELD_OUT
    ]
    if not labelled:
        return None
    if unknown := sorted(contents[labelled[0]].difference(classes)):
        raise ValueError(
            f"{labelled[0]} has classes that training lacks: {checks.listing(unknown)}"
        )
    return labelled[0]


def _class_folders(folder: str, size: Framing) -> data.ImageFolder:
    names = subfolders(folder)
    if len(names) > 1 and all(name.lower() in SPLITS for name in names):
        raise ValueError(
            f"{folder} holds {checks.listing(names)}, which are not classes; "
            "it needs a 'train' folder with a subfolder of images for each class"
        )
    if empty := sorted(set(names) - _classes_in(folder)):
        raise ValueError(f"these classes in {folder} have no images: {checks.listing(empty)}")
    if len(names) == 1:
        raise ValueError(
            f"{folder} has a single class, {names[0]}; it needs a subfolder for each class"
        )
    return data.ImageFolder(folder, size)


def read_photos(folder: str, size: Framing) -> Dataset:
    training = _training_folder(folder)
    candidates = _folders_for(HELD_OUT, folder) if training else []
    training = unwrapped(training) if training else folder
    x = _class_folders(training, size)
    if held_out := _test_folder(candidates, x.classes):
        test = data.ImageFolder(held_out, size, classes=x.classes)
        notes = [f"training on {training}, testing on {held_out}"]
        return Dataset((x, x.labels), (test, test.labels), 255, x.classes, notes)
    train_rows, test_rows = every_fifth(x.labels, folder, "images")
    notes = [f"{path} has no folder of a training class, and is left out" for path in candidates]
    return Dataset(
        (x._subset(train_rows), x.labels[train_rows]),
        (x._subset(test_rows), x.labels[test_rows]),
        255,
        x.classes,
        [*notes, f"training on {training}, with every fifth image held out for testing"],
    )


def read_test_photos(folder: str, size: Framing) -> TestSet:
    """Any of the model's classes may be absent."""
    chosen, candidates = folder, _folders_for(HELD_OUT, folder)
    if training := _training_folder(folder):
        chosen = unwrapped(training)
        chosen = _test_folder(candidates, subfolders(chosen)) or chosen
    elif candidates and len(candidates) == len(subfolders(folder)):
        chosen = next((unwrapped(path) for path in candidates if _classes_in(path)), folder)
    if not (classes := sorted(_classes_in(chosen))):
        raise ValueError(f"{chosen} needs a subfolder of images for each class")
    x = data.ImageFolder(chosen, size, classes=classes, cache_bytes=0)
    return TestSet(x, x.labels, classes, 255, [f"testing on all {len(x)} images in {chosen}"])
