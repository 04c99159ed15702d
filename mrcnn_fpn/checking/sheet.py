"""A contact sheet: labels drawn on a choice of images, to see at a glance that they fit."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from mrcnn_fpn.checking.survey import Survey
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.intensity import display_pixels
from mrcnn_fpn.data.objects import Objects
from mrcnn_fpn.data.resizing import resize_pixels, scaled_shape
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.ops.boxes import box_area
from mrcnn_fpn.visualize import draw_instances
from mrcnn_fpn.visualize.fonts import line_height, shorten, text_image

MOST_IMAGES = 16
_COLUMNS, _SIDE, _GAP, _FONT = 4, 480, 8, 13
_PAPER, _INK = (32, 32, 32), (230, 230, 230)
# Where typical objects would be smaller than this on the sheet, a part of the image is shown.
_LEAST_OBJECT = 8
_MOST_NAMED = 12


def write_sheet(found: Survey, path: Path) -> None:
    """Save the sheet in the format that `path` ends in."""
    chosen = choose_images(found)
    room = _SIDE * (2 if len(chosen) <= 4 else 1)
    panels = [_panel(found.dataset, image_id, room) for image_id in chosen]
    columns = min(_COLUMNS, int(np.ceil(len(panels) ** 0.5)))
    caption = line_height(_FONT) + 2
    width = room + _GAP
    rows = [panels[i : i + columns] for i in range(0, len(panels), columns)]
    heights = [max(picture.height for picture, _ in row) + caption + _GAP for row in rows]
    sheet = Image.new("RGB", (columns * width + _GAP, sum(heights) + _GAP), _PAPER)
    for number, row in enumerate(rows):
        for column, (picture, title) in enumerate(row):
            left, top = _GAP + column * width, _GAP + sum(heights[:number])
            sheet.paste(_INK, (left, top), text_image(title, _FONT))
            sheet.paste(picture, (left, top + caption))
    with atomic_path(path) as scratch:
        sheet.save(scratch, Image.registered_extensions()[path.suffix.lower()], quality=90)


def choose_images(found: Survey) -> list[int]:
    """Some with problems, one for each class from the rarest, and the rest evenly spread."""
    image_ids, faulty = list(found.images), {problem.file for problem in found.dataset.problems}
    chosen = [i for i in image_ids if found.dataset.image_name(i) in faulty][: MOST_IMAGES // 4]
    holder = {c: i for i, facts in found.images.items() for c in facts.class_ids.tolist()}
    counts = found.class_counts(image_ids)
    chosen += [holder[c] for c in sorted(holder, key=counts.__getitem__)][: MOST_IMAGES // 2]
    chosen = list(dict.fromkeys(chosen))
    rest = [image_id for image_id in image_ids if image_id not in chosen]
    count = min(MOST_IMAGES - len(chosen), len(rest))
    return sorted(chosen + [rest[i * len(rest) // count] for i in range(count)])


def _panel(dataset: Dataset, image_id: int, room: int) -> tuple[Image.Image, str]:
    title = shorten(os.path.basename(dataset.image_name(image_id)))
    try:
        image = dataset.load_image(image_id)
    except DataError:  # Only where the survey skipped the pixels.
        return Image.new("RGB", (room, room // 2)), f"{title}: cannot be read"
    objects = Objects.from_instances(dataset.load_instances(image_id))
    title += f": {np.count_nonzero(~objects.ignore)} labelled"
    if len(objects):
        side = round(np.median(np.sqrt(box_area(objects.boxes))) * room / _LEAST_OBJECT)
        if (side := max(side, room)) < max(objects.shape):
            size = np.minimum(objects.shape, side)
            corner = (objects.boxes[0, :2] - size / 2).clip(0, objects.shape - size).astype(int)
            y1, x1, y2, x2 = window = (*corner.tolist(), *(corner + size).tolist())
            image, objects = image[y1:y2, x1:x2], objects.cropped(window)
            title += " (a part)"
    shape = scaled_shape(objects.shape, room / max(objects.shape))
    drawn = draw_instances(
        resize_pixels(display_pixels(image), shape),
        objects.resized(shape).to_instances(),
        dataset.class_names,
        show_labels=dataset.num_classes > 2 or len(objects) <= _MOST_NAMED,
        colors="class" if dataset.num_classes > 2 else "instance",
        alpha=0.25,
    )
    return Image.fromarray(drawn), title
