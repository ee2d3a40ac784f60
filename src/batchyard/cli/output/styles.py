"""Colours and widths of text on a terminal. Rich would cost a short command a fifth of its time."""

import os

import click


def styled(text: str, style: str) -> str:
    """`style` holds any of the words bold and dim, and a colour."""
    words = style.split()
    colour = None if os.environ.get("NO_COLOR") else next((word for word in words if word not in ("bold", "dim")), None)
    bold, dim = "bold" in words or None, "dim" in words or None
    return click.style(text, colour, bold=bold, dim=dim) if (colour or bold or dim) and not is_dumb() else text


def is_dumb() -> bool:
    return os.environ.get("TERM") in ("dumb", "unknown")


def width(text: str) -> int:
    """In the terminal's columns. The text is printable."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(text: str, most: int) -> str:
    if width(text) <= most:
        return text
    if text.isascii():
        return text[: most - 1] + "\u2026"
    from rich.cells import set_cell_size

    return set_cell_size(text, most - 1) + "\u2026"
