"""Which folders hold photos and their masks, and which mask belongs to which photo."""

import os
import re

from .._base import checks
from ._image_folder import images_under, subfolders
from ._parts import SPLITS, TRAINING
from ._photo_sets import ANNOTATIONS, PICTURES

IGNORED = -1  # the label of a pixel that does not count
MASK_ENDING = re.compile(r"[ _.-](mask|seg|segmentation|label|labels|gt)$")
Folders = tuple[str, str]  # of the photos, and of the masks


def _side_by_side(folder: str) -> Folders | None:
    names = subfolders(folder)
    photos, masks = ([n for n in names if n.lower() in kind] for kind in (PICTURES, ANNOTATIONS))
    masks = [name for name in masks if any(images_under(os.path.join(folder, name)))]
    if not (photos and masks):
        return None
    if photos[1:] or masks[1:]:
        raise ValueError(f"{folder} holds {checks.listing(photos + masks)}; keep one of each kind")
    return os.path.join(folder, photos[0]), os.path.join(folder, masks[0])


def mask_folders(folder: str | None) -> dict[str, Folders]:
    """Gives each part's folders by its name, as in train/images or images/train; or else none."""
    if folder is None or not os.path.isdir(folder):
        return {}
    if both := _side_by_side(folder):
        names = subfolders(both[0])
        if not (names and all(name.lower() in SPLITS for name in names)):
            return {TRAINING[0]: both}
        return {name: (os.path.join(both[0], name), os.path.join(both[1], name)) for name in names}
    names = subfolders(folder)
    parts = {n: _side_by_side(os.path.join(folder, n)) for n in names if n.lower() in SPLITS}
    if len(names) == 1 and not parts:  # as unpacking an archive leaves it
        return mask_folders(os.path.join(folder, names[0]))
    return {name: both for name, both in parts.items() if both}


def _by_name(folder: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in images_under(folder):
        name = os.path.splitext(os.path.relpath(path, folder))[0].casefold()
        if found.setdefault(name, path) != path:
            raise ValueError(f"{found[name]} and {path} have one name, but a photo has one mask")
    return found


def matched_files(folders: Folders) -> list[tuple[str, str]]:
    """Gives each photo with its mask, whose name is the same or ends in a word such as _mask."""
    photos, masks = map(_by_name, folders)
    if not photos:
        raise ValueError(f"{folders[0]} has no images")
    owners: dict[str, str] = {}
    for name, path in masks.items():
        owner = name if name in photos else MASK_ENDING.sub("", name)
        if owners.setdefault(owner, path) != path:
            raise ValueError(f"{owners[owner]} and {path} are masks of one photo")
    if alone := [path for name, path in photos.items() if name not in owners]:
        raise ValueError(f"{folders[1]} has no mask for {checks.listing(alone)}")
    if alone := [path for name, path in owners.items() if name not in photos]:
        raise ValueError(f"{folders[0]} has no photo for {checks.listing(alone)}")
    return [(path, owners[name]) for name, path in photos.items()]
