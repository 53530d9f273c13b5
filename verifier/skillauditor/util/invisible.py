"""The one definition of invisible characters, for every escaper and for the static rules."""


def _expand_ranges(*ranges: tuple[int, int]) -> frozenset[str]:
    return frozenset(chr(code) for first, last in ranges for code in range(first, last + 1))


TAG_CHARACTERS = _expand_ranges((0xE0000, 0xE007F))
VARIATION_SELECTORS = _expand_ranges((0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
INVISIBLE_CHARACTERS = _expand_ranges(
    # Unicode's Default_Ignorable_Code_Point property.
    (0x00AD, 0x00AD),  # soft hyphen
    (0x034F, 0x034F),  # combining grapheme joiner
    (0x061C, 0x061C),  # Arabic letter mark
    (0x115F, 0x1160),  # Hangul fillers
    (0x17B4, 0x17B5),  # Khmer inherent vowels
    (0x180B, 0x180F),  # Mongolian variation selectors and vowel separator
    (0x200B, 0x200F),  # zero-width characters and direction marks
    (0x202A, 0x202E),  # direction embeddings and overrides
    (0x2060, 0x206F),  # word joiner, invisible operators and direction isolates
    (0x3164, 0x3164),  # Hangul filler
    (0xFE00, 0xFE0F),  # variation selectors
    (0xFEFF, 0xFEFF),  # byte order mark
    (0xFFA0, 0xFFA0),  # halfwidth Hangul filler
    (0xFFF0, 0xFFF8),  # reserved
    (0x1BCA0, 0x1BCA3),  # shorthand format controls
    (0x1D173, 0x1D17A),  # musical format controls
    (0xE0000, 0xE0FFF),  # tags, supplementary variation selectors and reserved
    # Other characters that have no visible glyph.
    (0x2800, 0x2800),  # blank Braille pattern
    (0xFFF9, 0xFFFC),  # annotation controls and the object replacement character
    (0x1D159, 0x1D159),  # null notehead
)
"""Characters that render as nothing, apart from whitespace and control codes."""


def requires_escape(character: str) -> bool:
    """Return whether a reader could miss `character`: it is invisible or not printable."""
    return character in INVISIBLE_CHARACTERS or not character.isprintable()
