from nbfilter.daemon import outbox
from nbfilter.decide.correspondents import Letter


async def test_records_that_nobody_collects_are_dropped_and_counted():
    ours, keepers = outbox.channel()
    dropped = []
    with ours, keepers:
        box = outbox.Outbox(ours, dropped.append)
        for number in range(1, 3001):
            box.put(Letter("bob", "", ["a" * 50] * 100, "", number))
        box.flush()
        first = outbox.collect(keepers, 1)
        arrived = first + outbox.collect(keepers, 3000)
    assert 0 < len(first) < len(arrived) == 3000 - sum(dropped) < 3000
    assert [letter.sent_at for letter in arrived] == [*range(1, len(arrived) + 1)]
