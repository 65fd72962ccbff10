import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsel import Tokenizer
from streamsel.text.characters import END_OF_TEXT, iter_matching_ranges
from streamsel.text.normalization import normalize_text
from streamsel.text.scanning import encode_texts
from tests.support.streams import seeded


def list_characters(pattern):
    return [chr(code) for codes in iter_matching_ranges(pattern) for code in codes]


def normalize_compiled(texts):
    pieces = encode_texts(texts).lower().split(bytes([END_OF_TEXT]))
    return [piece.decode() for piece in pieces[:-1]]


@pytest.mark.parametrize(
    "variants",
    [
        "versicherung Ver\xadsi\xadche\xadrung",
        "کتابها کتاب\u200cها",
        "❤ ❤\ufe0f ❤\ufe0e",
        "جميل جمـــيل",
        "كتاب كِتَاب ﻛﺘﺎﺏ",
        "أكل ا\u0654كل أَكَلَ",
        "ספר סֵפֶר",
        "שלום \ufb2aָלוֹם",
        "indirim İndirim İNDİRİM i\u0307ndirim I\u0307ndirim",
        "м'ята м’ята мʼята М＇ЯТА",
        "don't don´t don‘t",
        "น้ำ น้\u0e4d\u0e32",
        "spam ⓈⓅⒶⓂ 𝐒𝐩𝐚𝐦 ｓｐａｍ",
        "é E\u0301 e\u200b\u0301 E\u200d\u0301",
        "한 \u1112\u1161\u11ab",
    ],
)
def test_variants_give_one_term(variants):
    variants = variants.split()
    assert Tokenizer().transform_many(variants) == [{variants[0]: 1}] * len(variants)


def test_default_ignorable_characters_inside_word():
    ignorable = list_characters(r"\p{Default_Ignorable_Code_Point}")
    text = " ".join(f"lot{character}tery" for character in ignorable)
    assert Tokenizer().transform_one(text) == {"lottery": len(ignorable)}


def test_normalize_text_equals_nfkc_casefold_for_letters():
    letters = list_characters(
        r"[\p{L}&&[\p{Latin}\p{Greek}\p{Cyrillic}\p{Han}\p{InMathematicalAlphanumericSymbols}]]"
    )
    text = regex.sub("[İŉ]", "", " ".join(letters))
    expected = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    assert normalize_text(text).split() == expected.split()


def test_normalization_all_characters():
    characters = list_characters(r"[\p{Assigned}--\p{Cs}]")
    expected = list(map(normalize_text, characters))
    assert normalize_compiled(characters) == expected
    assert list(map(normalize_text, expected)) == expected


@settings(seeded, max_examples=300)
@given(st.lists(st.text("aIJi ़़ְ̣́̌̇̈̒\u200b\u200d\U000e0067🏴👩🏽️ำําุ่한ᅡᆫｶﾞﷺǰཱི"), max_size=4))
def test_compiled_normalization_equals_normalize_text(texts):
    assert normalize_compiled(texts) == list(map(normalize_text, texts))


def test_composition_ranges_far_apart():
    texts = [f"E\u0301{' ' * gap}\u1112\u1161 a\u0308" for gap in range(0, 200, 7)]
    assert normalize_compiled(texts) == list(map(normalize_text, texts))


def test_normalization_maximum_expansion():
    text = "ﷺ" * 5000
    assert normalize_compiled([text]) == [normalize_text(text)]
