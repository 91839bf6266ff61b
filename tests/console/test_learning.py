from harness.console import Console
from harness.mail import spam
from nbfilter.values import Selection


def test_an_empty_address_never_widens_an_undo(model, model_path, tmp_path):
    model.mark(spam(1000), "spam", "bob@example.com")
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        for field in ("sender", "user"):
            form = {"csrf_token": client.csrf_token, "previewed_at": "9e9", "kind": "mark"}
            client.post("/learning/undo", data=form | {field: "<>"})
            assert len(list(model.history(Selection(kind="mark")))) == 1
        client.post("/learning/undo", data=form)
    assert list(model.history(Selection(kind="mark"))) == []
