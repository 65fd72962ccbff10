import base64
import random
import string
import uuid

import pytest

from streamsel import Tokenizer

NUMBERS = [
    "4111 1111 1111 1111", "4000-0000-0000-0002", "3782 822463 10005", "4111.1111.1111.1111",
    "４１１１ １１１１ １１１１ １１１１", "4111\u200b 1111\xa01111\u20111111",
    "4111,1111,1111,1111",
    "123-45-6789", "123.456.789-09", "12.345.678-5", "756.1234.5678.97", "2345 6789 0123",
    "(555) 123-4567", "555.123.4567", "555 - 123 - 4567", "555-0123", "800-500-1000", "9123 4567",
    "+1 (555) 123-4567", "+44 20 7946 0958", "+33 6 12 34 56 78", "06 12 34 56 78",
    "06.12.10.11.12", "030/123 456", "0800 100 200", "٠١٢ ٣٤٥ ٦٧٨٩", "९८७६५ ४३२१०", "192.168.1.10",
    "4111 1111 1111 1111 5500 0000 0000 0004 4012 8888 8888 1881",
]  # fmt: skip
ADDRESSES = [
    "jo@example.org", "Jo.O'Neil+tag@mail.example.co.uk", "josé@münchen.de", "иван@почта.рф",
    "张三@example.cn", "ｊｏ＠ｅｘａｍｐｌｅ．ｏｒｇ", "123-45-6789@a-1.example.org",
]  # fmt: skip
ORDINARY_TEXTS = [
    "2024-01-15 10:30:00", "15.01.2024 1230", "01/15/24 1230", "01.02.24 - 05.02.24",
    "15 Jan 2002 08:30:00 +0100 2002", "1999-2004", "2006 2007 2008", "1850-1875",
    "$1,234,567.89", "1 000 000", "250 000 000", "1.000.000", "1,234 2008", "500-1000",
    "152.30-152.40", "12.5 13.7 14.2 15.1 16.3", "+1.25 +2.50 +3.75",
    "6-4 3-6 7-6 6-2 7-5", "25-21 25-18 25-20", "102-98", "10 20 30 40 50",
    "10.0.19041", "120.0.6099.109", "1.2.3.4", "react@18.2.0", "meet@5.30", "@jo.smith",
    "a @ b.org",
    "https://example.org/2024/01/15/a-long-title-with-10-words?page=2",
    "Geschichtsschreibung Angstschweißausbruch Donaudampfschifffahrtsgesellschaft",
    "getElementsByTagName XMLHttpRequestUpload ERR_CONNECTION_RESET #ThrowbackThursday2024",
    "internationalization hmmmmmmmmmmmmmmmmmm xxxxxxxxxxxxxxxxxxxx",
    "5399 317 1070 43 2211 987 6543 12 8876 431 7719 3021",
]  # fmt: skip


def list_terms(text, **options):
    return list(Tokenizer(**options).transform_one(text))


@pytest.mark.parametrize(
    ("value", "placeholder"),
    [*((value, "<number>") for value in NUMBERS), *((value, "<email>") for value in ADDRESSES)],
)
def test_placeholder_replaces_whole_value(value, placeholder):
    for indent in range(70):  # Every alignment with the kernel's blocks.
        text = f"{' ' * indent}use {value}, please"
        assert list_terms(text) == ["use", placeholder, "please"]
    assert (
        list_terms(value, punctuation=True) == list_terms(value, split=str.split) == [placeholder]
    )


@pytest.mark.parametrize("text", ORDINARY_TEXTS)
def test_ordinary_text_not_masked(text):
    for indent in range(70):
        assert not [term for term in list_terms(" " * indent + text) if term.startswith("<")]


def generate_key(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


BASE62 = string.ascii_letters + string.digits
KEY_GENERATORS = {
    "prefixed": lambda rng: "sk_live_" + generate_key(rng, BASE62, 24),
    "base62": lambda rng: generate_key(rng, BASE62, 32),
    "base36": lambda rng: generate_key(rng, string.ascii_lowercase + string.digits, 32),
    "base32": lambda rng: base64.b32encode(rng.randbytes(15)).decode(),
    "access_key_id": lambda rng: "AKIA" + base64.b32encode(rng.randbytes(10)).decode(),
    "base64": lambda rng: base64.b64encode(rng.randbytes(30)).decode(),
    "base64url": lambda rng: base64.urlsafe_b64encode(rng.randbytes(32)).decode(),
    "hexadecimal": lambda rng: rng.randbytes(16).hex(),
    "uuid": lambda rng: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
}


@pytest.mark.parametrize("kind", KEY_GENERATORS)
def test_random_tokens_masked(kind):
    rng = random.Random(0)
    texts = [f"{' ' * (index % 70)}key={KEY_GENERATORS[kind](rng)} ok" for index in range(300)]
    masked = [list_terms(text) == ["key", "<token>", "ok"] for text in texts]
    assert sum(masked) >= 0.97 * len(texts)


def test_random_token_in_url():
    url = "https://example.org/reset/Zq8xK2mP9wLr4TvB7n/confirm"
    assert list_terms(url) == ["https", "example", "org", "reset", "<token>", "confirm"]
