from hypothesis import given
from hypothesis import strategies as st

from nbfilter.mail.decoding import all_crlf, to_lf


@given(st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"a"])).map(b"".join))
def test_the_quick_ways_agree_with_the_plain_ones(text):
    assert to_lf(text) == text.replace(b"\r\n", b"\n")
    assert all_crlf(text) == (not set(text.replace(b"\r\n", b"")) & set(b"\r\n"))
