"""Text normalization: Unicode's NFKC_Casefold, with the exceptions in docs/tokens.md.

As in the Unicode Standard (section 3.13), each character is mapped by itself, and the result is
put in NFC.
"""

import functools
import itertools
import unicodedata

import numpy as np
import regex

from streamsel._numba.arrays import Array, as_index
from streamsel._numba.compilation import compile_kernel
from streamsel._numba.intrinsics import count_trailing_zeros, match_byte_range
from streamsel.text import ascii_codes as codes
from streamsel.text.characters import (
    END_OF_TEXT,
    build_character_table,
    iter_matching_ranges,
    read_character,
)
from streamsel.text.tokens import PADDING, copy_span

_EMOJI_GLUE = r"\u200d\U000e0020-\U000e007f"
_ARABIC_AND_HEBREW = r"\p{InHebrew}\p{InArabic}\p{InArabicExtendedA}\p{InArabicExtendedB}"
# Invisible characters, tatweel, and optional vowel marks. Hamza and madda compose into letters.
_REMOVED = (
    rf"[[\p{{Default_Ignorable_Code_Point}}\p{{Joining_Type=Join_Causing}}"
    rf"[\p{{Mn}}&&[{_ARABIC_AND_HEBREW}]&&\p{{NFC_QC=Yes}}]]--[{_EMOJI_GLUE}]]"
)
# NFKC would turn these into characters that nobody types: emoji, AM, and Hangul letters.
_PRESERVED = (
    r"[[\p{Extended_Pictographic}--\p{Uppercase}]\u0e33\u0eb3\p{InHangulCompatibilityJamo}]"
)
# These are no part of a word, although they expand to letters or digits, such as ℠ and ½.
_ISOLATED = r"[[\p{S}\p{Decomposition_Type=Fraction}]--[\p{WB=ALetter}\p{WB=Katakana}\p{Radical}]]"
_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ´\N{GREEK OXIA}", "'"))

# The rules that depend on neighbouring characters. Each pattern starts with a literal, for speed.
_REMOVED_IN_CONTEXT = regex.compile(
    r"\u200d(?:(?<![\p{Extended_Pictographic}\p{Emoji_Modifier}].)|(?!\p{Extended_Pictographic}))"
    r"|[\U000e0020-\U000e007f](?<![🏴\U000e0020-\U000e007f].)[\U000e0020-\U000e007f]*"
    r"|\u0307(?<=i.)"
)
_NEEDS_COMPOSITION = rf"[\P{{NFC_QC=Yes}}{_EMOJI_GLUE}\u0e4d\u0ecd]"

# A table entry is these flags, then the length of the replacement, then its offset.
_IS_COMBINING, _MAY_COMPOSE, _IS_MAPPED = 1, 2, 4
_LENGTH_SHIFT, _OFFSET_SHIFT = 3, 11
# Ranges with a gap of fewer bytes than this are merged, which saves a Python call.
_MAX_MERGED_GAP = 64
_MAX_EXPANSION = 11  # U+FDFA has 3 bytes, and its replacement 33.


def normalize_text(text: str) -> str:
    """Return ``text`` in the form in which terms are compared.

    >>> normalize_text("ＳＴＲＡẞＥ İzmir’de Ver\\xadtrag")
    "strasse izmir'de vertrag"
    """
    return text.lower() if text.isascii() else _compose_text(text.translate(get_character_map()))


@functools.cache
def get_character_map() -> dict[int, str]:
    """Return the replacement of each code point that normalization changes."""
    removed = dict.fromkeys(itertools.chain(*iter_matching_ranges(_REMOVED)), "")
    is_preserved, is_isolated = (regex.compile(p, regex.V1).match for p in (_PRESERVED, _ISOLATED))
    replacements = _APOSTROPHES | removed
    foldable = r"[\p{NFKC_QC=No}\p{Changes_When_Casefolded}]"
    for code in itertools.chain(*iter_matching_ranges(foldable)):
        if code in replacements or is_preserved(character := chr(code)):
            continue
        folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
        folded = _compose_text(folded.translate(_APOSTROPHES).translate(removed))
        if folded != character:
            is_expanded = is_isolated(character) and any(map(str.isalnum, folded))
            replacements[code] = f" {folded} " if is_expanded else folded
    return replacements


def _compose_text(text: str) -> str:
    text = _REMOVED_IN_CONTEXT.sub("", text)
    text = text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    return unicodedata.normalize("NFC", text)


@functools.cache
def _get_mapping_table() -> tuple[Array, Array]:
    """Return `get_character_map` for the kernel: an entry per code point, and the replacements."""
    flags = [(_IS_COMBINING, r"\P{ccc=0}"), (_MAY_COMPOSE, _NEEDS_COMPOSITION)]
    table = build_character_table(flags, np.uint32)
    entries, replacements = {}, bytearray()
    flagged = set(map(chr, np.flatnonzero(table).tolist()))
    for code, replacement in get_character_map().items():
        encoded = replacement.encode()
        location = len(replacements) << _OFFSET_SHIFT | len(encoded) << _LENGTH_SHIFT
        entries[code] = location | _IS_MAPPED | _MAY_COMPOSE * (not flagged.isdisjoint(replacement))
        replacements += encoded
    table[list(entries)] = list(entries.values())
    return table, np.frombuffer(replacements + PADDING, np.uint8)


def normalize_utf8(data: bytearray) -> bytearray:
    """Apply `normalize_text` to terminated and padded texts, but keep the case of ASCII letters.

    `unicodedata` is slower than all the counting, so it gets only the ranges that NFC may change.
    """
    for expansion in (1.1, _MAX_EXPANSION):
        mapped = bytearray(int(expansion * len(data)) + 4 * len(PADDING))
        size, edges = _map_characters(data, *_get_mapping_table(), mapped)
        if size >= 0:
            break
    del mapped[size + len(PADDING) :]
    if not len(edges):
        return mapped
    ranges = itertools.pairwise([0, *edges.tolist(), len(mapped)])
    pieces: list[bytes | memoryview] = [memoryview(mapped)[start:stop] for start, stop in ranges]
    pieces[1::2] = [_compose_text(str(piece, "utf-8")).encode() for piece in pieces[1::2]]
    return bytearray().join(pieces)


@compile_kernel
def _map_characters(
    source: bytearray, table: Array, replacements: Array, target: bytearray
) -> tuple[int, Array]:
    """Return the size of the output, or -1 on overflow, and the edges of the ranges to compose."""
    data, out = np.frombuffer(source, np.uint8), np.frombuffer(target, np.uint8)
    edges = np.empty(len(data), np.uint32)
    # NFC never looks across the start of an ASCII character, so a range extends to those.
    position = size = text_start = range_start = n_edges = 0
    needs_composition = follows_combining = False
    while position < len(data) - len(PADDING):
        if size + 3 * len(PADDING) > len(out):
            return -1, edges[:0]
        start = position
        is_ascii, is_end = data[as_index(start)] < 0x80, data[as_index(start)] == END_OF_TEXT
        if needs_composition and (is_ascii or is_end):
            if not n_edges or edges[n_edges - 1] < max(text_start, range_start - _MAX_MERGED_GAP):
                edges[n_edges] = range_start
                n_edges += 2
            edges[n_edges - 1], needs_composition = size, False
        if is_ascii:
            copy_span(data, start, 64, out, size)
            length = count_trailing_zeros(match_byte_range(data, start, 0x80, 0xFF))
            length = min(length, len(data) - len(PADDING) - start)
            position, size, follows_combining = start + length, size + length, False
            range_start = size - 1
            continue
        entry, position = read_character(data, start, table)
        if is_end:
            text_start = range_start = size + 1
        elif entry & (_MAY_COMPOSE | _IS_COMBINING):
            needs_composition |= follows_combining or entry & _MAY_COMPOSE != 0
            if (
                size and codes.UPPER_A <= out[size - 1] <= codes.UPPER_Z
            ):  # It may compose with this character.
                out[size - 1] += 32
        if entry & _IS_MAPPED:
            length = entry >> _LENGTH_SHIFT & 0xFF
            copy_span(replacements, entry >> _OFFSET_SHIFT, length, out, size)
        else:
            length = position - start
            copy_span(data, start, length, out, size)
        size += length
        if length:
            follows_combining = entry & _IS_COMBINING != 0
    for index in range(size, size + len(PADDING)):
        out[index] = 0
    return size, edges[:n_edges]
