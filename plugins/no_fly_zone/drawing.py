"""Draws zones and their penalty band onto a LunarLander frame."""

import numpy as np

from ..lander.geometry import PIXELS_PER_METRE, to_pixel
from .zones import ZoneInstance

_ZONE_COLOUR, _BAND_COLOUR = (220, 40, 40, 200), (255, 170, 0, 90)


def draw_zones(frame: np.ndarray, zones: list[ZoneInstance], band: tuple[float, float] | None) -> np.ndarray:
    from PIL import Image, ImageDraw

    image = Image.fromarray(frame).convert("RGBA")
    draw = ImageDraw.Draw(overlay := Image.new("RGBA", image.size))
    near, far = band or (0.0, 0.0)
    for margin, colour in (far, _BAND_COLOUR), (near, (0, 0, 0, 0)), (0.0, _ZONE_COLOUR):
        margin_pixels = margin * PIXELS_PER_METRE
        for zone in zones:
            points = [to_pixel(point) for point in zone.get_outline()]
            draw.polygon(points, colour)
            if margin_pixels:
                draw.line([*points, points[0]], colour, round(2 * margin_pixels))
                for point in points:
                    draw.circle(point, margin_pixels, colour)
    return np.array(Image.alpha_composite(image, overlay).convert("RGB"))
