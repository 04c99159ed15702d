"""Text in pictures: Matplotlib's DejaVu Sans, or an installed font for the scripts it lacks."""

import logging
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

_LONGEST_NAME = 40


def shorten(name: object, limit: int = _LONGEST_NAME) -> str:
    """A name that leaves room for the picture. Both ends stay, as either may tell names apart."""
    text = str(name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"


@lru_cache(maxsize=4096)
def typeset(text: str) -> tuple[str, str]:
    """The text to draw, and the font file to draw it with.

    Characters that no installed font has are spelt as escapes, so that names stay distinct.
    """
    if not _missing(_default_font(), text):
        return text, _default_font()
    fonts = [_default_font(), *_installed_fonts()]
    font = min(fonts, key=lambda path: len(_missing(path, text)))
    missing = _missing(font, text)
    return "".join(ascii(c)[1:-1] if c in missing else c for c in text), font


@lru_cache(maxsize=4096)
def text_image(text: str, size: int) -> Image.Image:
    """One line of text as a mask, `line_height(size)` tall. It is shared: do not edit it."""
    shown, path = typeset(text)
    font = _font(path, size)
    image = Image.new("L", (max(1, round(font.getlength(shown))), line_height(size)))
    ImageDraw.Draw(image).text((0, size), shown, fill=255, font=font, anchor="ls")
    return image


def line_height(size: int) -> int:
    return round(size * 1.3)


@cache
def _default_font() -> str:
    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@cache
def _installed_fonts() -> list[str]:
    """Scalable fonts, upright and regular ones first."""
    from matplotlib.font_manager import findSystemFonts

    regular = {}
    for path in sorted(findSystemFonts()):
        try:
            face = FT2Font(path)
        except (OSError, RuntimeError) as error:
            logging.getLogger("mrcnn_fpn").debug("Skipping the font %s: %s", path, error)
            continue
        # A last-resort font claims every character and draws placeholders.
        if face.scalable and "lastresort" not in face.family_name.lower().replace(" ", ""):
            regular[path] = face.style_name in ("Regular", "Book", "Normal")
    return sorted(regular, key=lambda path: not regular[path])


def _missing(path: str, text: str) -> set[str]:
    face = _face(path)
    return {c for c in text if c != "\n" and not (c.isprintable() and face.get_char_index(ord(c)))}


@lru_cache(maxsize=8)
def _face(path: str) -> FT2Font:
    return FT2Font(path)


@lru_cache(maxsize=32)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
