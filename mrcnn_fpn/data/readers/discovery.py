"""From a path to its labelled images: find the annotation files and hand each to its reader."""

import os

from mrcnn_fpn.data.annotations import Source, blame
from mrcnn_fpn.data.geometry import Box
from mrcnn_fpn.data.problems import Problems
from mrcnn_fpn.data.readers import coco, label_images, split_lists, via, voc
from mrcnn_fpn.data.readers.documents import read_json, read_xml
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.errors import DataError


def read_path(path: str, problems: Problems, skip_bad: bool) -> Source:
    if not os.path.exists(path):
        raise DataError(f"{path} does not exist.")
    root = path if os.path.isdir(path) else os.path.dirname(path)
    if path.endswith(".txt"):
        root = os.path.dirname(os.path.dirname(root))
    elif os.path.basename(root) == "annotations":
        root = os.path.dirname(root)
    folder = Folder(root, problems, skip_bad)
    sources = []
    for file in [path] if path.endswith(".json") else folder.with_suffix(".json", ".xml"):
        with blame(file):
            is_xml = file.endswith(".xml")
            document = read_xml(file) if is_xml else read_json(file)
            for reader in [voc] if is_xml else [coco, via]:
                if reader.recognises(document):
                    sources.append(reader.read(document, file, folder))
    sources = sources or [label_images.read(folder)]
    whole = Source(sources[0].format, [e for s in sources for e in s.entries])
    for source in sources:
        whole.classes |= source.classes
        whole.has_masks |= source.has_masks
    objects = [o for e in whole.entries if not callable(e.objects) for o in e.objects]
    for name in sorted({o.name for o in objects if o.name}):
        whole.classes.setdefault(name, None)
    whole.has_masks |= any(not isinstance(o.shape, Box | str) for o in objects)
    for entry in whole.entries:
        entry.split = folder.split_of(os.path.dirname(entry.name))
    if path.endswith(".txt"):
        whole.entries = split_lists.listed(whole.entries, path, folder)
    else:
        split_lists.assign_splits(whole.entries, folder)
    if not whole.entries:
        raise DataError(f"{path} holds no labelled images.")
    return whole
