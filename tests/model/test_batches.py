from nbfilter import batches


def test_a_spill_file_gives_back_what_is_on_disk_and_what_is_not_yet(monkeypatch):
    monkeypatch.setattr(batches, "IN_MEMORY_BYTES", 20)
    pieces = [bytes([size]) * size for size in (0, 5, 30, 0, 7, 7, 7, 3, 0)]
    with batches.SpillFile() as spill:
        places = []
        for piece in pieces:
            places.append(spill.put(piece))
            assert list(map(spill.get, places)) == pieces[: len(places)]
