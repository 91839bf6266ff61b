from msgspec.msgpack import decode, encode

from nbfilter.daemon.channels import batch_channel, send_batches, waiting_batches


def arrived(end):
    return [item for batch in waiting_batches(end) for item in decode(batch)]


def test_what_nobody_collects_is_dropped_and_counted():
    ours, theirs = batch_channel()
    with ours, theirs:
        dropped = send_batches(ours, [encode([number, "a" * 5000]) for number in range(3000)])
        numbers = [number for number, _ in arrived(theirs)]
    assert 0 < dropped < 3000 and numbers == [*range(3000 - dropped)]


def test_a_large_item_comes_whole_and_a_huge_one_costs_no_other():
    ours, theirs = batch_channel()
    items = ["first", "a" * 330_000, "b" * 2**20, "last"]
    with ours, theirs:
        assert send_batches(ours, map(encode, items)) == 1
        assert arrived(theirs) == [*items[:2], "last"]
