"""Stored models rest on these values.

A key never changes. The other values change only together with the version of the features.
"""

import zlib

import pytest

from nbfilter.bayes import hashing
from nbfilter.bayes.fingerprint import fingerprint
from nbfilter.mail.excerpt import read_excerpt
from tests.release.golden import MESSAGES, READ_BETTER

FEATURES_VERSION = 3
# The key, the fingerprint, the number of slots and their checksum.
GOLDEN = {
    "plain": ("f7bc3b1abba41fc1dd313ffc24e2ddfa", -5013237829738277857, 180, 1367110357),
    "tagged": ("f37631340c03453b6c5fc69564f3dfad", -8755028850192873643, 114, 1712483978),
    "latin": ("dc1c36ad0f253e404fb806129e56f9c7", -5144444928520374351, 122, 818113867),
    "cp932": ("a3cd1095f33f89aea5a1dffb77722a4e", -1536117845639548956, 149, 491551760),
    "html": ("9361ccb3722f39b1bceccc0c7082d011", -8907742976510249610, 105, 281711331),
    "meta": ("bdbb01f06fdaac2c3b4ff994ad307638", 461874528501893174, 102, 1602945998),
    "alternative": ("0109ee8e1eea0fe22c01e9c14707413d", 3755245105075476878, 100, 3011065730),
    "attachments": ("5f45a62ad545623d881084053b3575f1", 8575777095097732033, 142, 3091339673),
    "forwarded": ("526fa02a2fb23b74346114393fb320e3", -101186875410708163, 121, 3372304158),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_keys(name):
    assert read_excerpt(MESSAGES[name]).key.hex() == GOLDEN[name][0]


@pytest.mark.parametrize("name", MESSAGES)
def test_features(name):
    excerpt = read_excerpt(MESSAGES[name])
    slots = hashing.extract([excerpt]).slots.astype("<u4")
    assert hashing.VERSION == FEATURES_VERSION
    assert (fingerprint(excerpt), len(slots), zlib.crc32(slots.tobytes())) == GOLDEN[name][1:]


KEYS_OF_MAIL_READ_BETTER = {
    "subject": "a2cd7fbe39d1f9d419bc5c008aa35930",
    "mark": "71598b7716c7483a0717229eb9b7a207",
    "gb18030": "3c44e8af06b62eae21e3e01cec60d14a",
    "parameters": "ebf9436827e61af10030da304c6f7ea0",
    "digest": "1a2c44821ac16d46ff55ac9471f0504c",
    "file": "0cb64436358d4854d00c07a7f64b07cc",
    "forms": "879ac9d0b262812ee152ddf123b1d8d6",
}


@pytest.mark.parametrize("name", READ_BETTER)
def test_better_reading_changes_no_key(name):
    assert read_excerpt(READ_BETTER[name]).key.hex() == KEYS_OF_MAIL_READ_BETTER[name]
