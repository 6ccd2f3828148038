"""Folders of photos as a data set: which hold the classes, and which are held out."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from .._base import checks
from .._base.arrays import Array
from .._base.framing import Framing
from .._base.runtime import get_num_threads
from .._base.spelling import matched
from ._dataset import Dataset, Rows, TestSet
from ._fingerprint import keys_of
from ._image_folder import ImageFolder, images_under, subfolders
from ._labels import class_names
from ._parts import HELD_OUT, SPLITS, TRAINING, held_out_parts, ranked
from ._photos import MOST_DECODERS, Photos

PICTURES = {"images", "image", "imgs", "img", "jpegimages", "photos"}
ANNOTATIONS = {"masks", "mask", "labels", "annotations", "segmentations", "segmentationclass", "gt"}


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
    """Gives one that holds folders, since "train" may be a class."""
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


def _classes_in(folder: str) -> list[str]:
    return [name for name in subfolders(folder) if any(images_under(os.path.join(folder, name)))]


def _labelled_place(path: str, classes: Sequence[str]) -> str | None:
    """Gives None for unlabelled images, which lie loose or in one folder of any name."""
    for place in (path, unwrapped(path)):
        known = matched(found := _classes_in(place), classes)
        # Only under a bare name are other classes a mistake: "test_plots" may hold anything.
        if known or (len(found) > 1 and os.path.basename(place).lower() in HELD_OUT):
            if unknown := [name for name in found if name not in known]:
                listed = checks.listing(unknown)
                raise ValueError(f"{place} has classes that training lacks: {listed}")
            return place
    return None


def _held_out_folders(
    folder: str, classes: Sequence[str], validates: bool, notes: list[str]
) -> tuple[str | None, str | None]:
    def place(name: str) -> str | None:
        if (found := _labelled_place(path := os.path.join(folder, name), classes)) is None:
            notes.append(f"{path} has no folder of a training class, and is left out")
        return found

    return held_out_parts(subfolders(folder), place, validates)


def _pictures_and_annotations(folder: str) -> tuple[str, str] | None:
    names = subfolders(folder)
    pictures, annotations = ([n for n in names if n.lower() in k] for k in (PICTURES, ANNOTATIONS))
    return (pictures[0], annotations[0]) if pictures and annotations else None


def holds_masks(path: str | None) -> bool:
    """Tells whether a folder, or its training part, has photos beside their annotations."""
    if path is None or not os.path.isdir(path):
        return False
    return bool(
        _pictures_and_annotations(unwrapped(_training_folder(path := unwrapped(path)) or path))
    )


def _check_are_classes(folder: str) -> None:
    names = subfolders(folder)
    if len(names) > 1 and all(name.lower() in SPLITS for name in names):
        raise ValueError(
            f"{folder} holds {checks.listing(names)}, which are not classes; "
            "it needs a 'train' folder with a subfolder of images for each class"
        )
    if pair := _pictures_and_annotations(folder):
        raise ValueError(
            f"{folder} holds {pair[0]} and {pair[1]}, as for segmenting or detecting, "
            "but a classifier of whole photos needs a subfolder for each class"
        )


def _training_classes(folder: str) -> list[str]:
    _check_are_classes(folder)
    names = subfolders(folder)
    if empty := sorted(set(names).difference(_classes_in(folder))):
        raise ValueError(f"these classes in {folder} have no images: {checks.listing(empty)}")
    if len(classes := class_names(names, letters_differ=True)) == 1:
        raise ValueError(
            f"{folder} has a single class, {names[0]}; it needs a subfolder for each class"
        )
    return classes


def photo_keys(sets: Mapping[str, Photos]) -> dict[str, Array]:
    """Reads every photo once, to find the copies and all those that are broken."""
    from tqdm import tqdm  # slow to import

    from ._images import UnreadableImageError, pixel_digest

    broken: dict[str, list[str]] = {}

    def digest(path: str) -> bytes:
        try:
            return pixel_digest(path)
        except UnreadableImageError as error:
            broken.setdefault(error.cause, []).append(path)
            return b""

    keys = {}
    decoders = ThreadPoolExecutor(min(get_num_threads(), MOST_DECODERS), "nnacl_py decoder")
    try:
        for name, x in sets.items():
            digests = decoders.map(digest, x.paths)
            shown = tqdm(digests, f"checking {name}", len(x), leave=False, disable=None, delay=2)
            keys[name] = keys_of(shown)
    finally:
        decoders.shutdown(cancel_futures=True)
    if broken:
        listed = (
            f"{', '.join(sorted(paths))} ({cause})" for cause, paths in sorted(broken.items())
        )
        raise ValueError(f"these images cannot be read; mend or remove them: {'; '.join(listed)}")
    return keys


def _checked_rows(folders: dict[str, ImageFolder]) -> dict[str, Rows]:
    keys = photo_keys(folders)
    return {name: Rows(name, x, x.labels, keys[name], "images") for name, x in folders.items()}


def read_photos(folder: str, framing: Framing, validates: bool) -> Dataset:
    found, notes = _training_folder(folder), list[str]()
    classes = _training_classes(training := unwrapped(found) if found else folder)
    test, validation = _held_out_folders(folder, classes, validates, notes) if found else ("", "")
    places = filter(None, (training, test, validation))
    rows = _checked_rows({place: ImageFolder(place, framing, classes=classes) for place in places})
    held_out = rows.get(test or ""), rows.get(validation or "")
    return Dataset(rows[training], *held_out, classes, notes, 255)


def read_test_photos(folder: str, framing: Framing) -> TestSet:
    """Any of the model's classes may be absent."""
    chosen, candidates, notes = folder, _folders_for(HELD_OUT, folder), list[str]()
    if training := _training_folder(folder):
        chosen = unwrapped(training)
        chosen = _held_out_folders(folder, subfolders(chosen), False, notes)[0] or chosen
    elif candidates and len(candidates) == len(subfolders(folder)):
        chosen = next((unwrapped(path) for path in candidates if _classes_in(path)), folder)
    _check_are_classes(chosen)
    if not (classes := _classes_in(chosen)):
        raise ValueError(f"{chosen} needs a subfolder of images for each class")
    x = ImageFolder(chosen, framing, classes=classes, cache_bytes=0)
    return TestSet(_checked_rows({chosen: x})[chosen], classes, notes, 255)
