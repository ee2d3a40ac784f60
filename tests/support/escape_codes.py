"""What programs write, and what is left of it. The excerpts and the dashboard's terminal must both agree with these."""

SHOWN = [
    ("10%\r20%\r100%\n", "100%\n"),
    ("dos\r\nlines\r\n", "dos\nlines\n"),
    ("a long line\rshort\n", "shortg line\n"),
    ("a long line\r\x1b[Kshort\n", "short\n"),
    ("a long line\x1b[2K\x1b[Gshort\n", "short\n"),
    ("\x1b[1;31mred\x1b(B\x1b[m plain\n", "red plain\n"),
    ("\x1b[38;2;1;2;3mtrue\x1b[38:5:200m colour\x1b[0m\n", "true colour\n"),
    ("spin |\b/\b-\bdone\n", "spin done\n"),
    ("outer 1\ninner 1\x1b[A\router 2\n\rinner 2\n", "outer 2\ninner 2\n"),
    ("\x1b]0;title\x07\x1b]8;;http://link.invalid\x1b\\text\x1b]8;;\x1b\\\x1b]52;c;eA==\x07\n", "text\n"),
    ("before\x1b]0;never closed\nafter\n", "before\nafter\n"),
    ("kept\n\x1b[H\x1b[2J\x1b[3J\x1bc\x1b[?1049hcleared\x1b[?1049l\n", "kept\ncleared\n"),
    ("x\x1b[2000000000b\x1b[2000000000L\x1b[2000000000S\x07\x00y\n", "xy\n"),
    ("日本語 é 🙂\n", "日本語 é 🙂\n"),
    ("wide " * 300 + "end\n", "wide " * 300 + "end\n"),
]
