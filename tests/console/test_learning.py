from harness.console import Console
from harness.logged import entry, log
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


def test_taking_a_mark_back_leaves_training_and_other_votes(model, model_path, tmp_path):
    [id] = log(model_path, entry(model, spam(1)))
    model.mark(spam(1), "spam", "bob@example.com")
    model.mark(spam(2), "spam")
    before = list(model.history(Selection()))
    with Console(model_path, tmp_path) as console, console.logged_in(console.link) as client:
        offered = []
        for label in ("ham", "forget"):
            offered.append("Take my mark back" in client.get(f"/messages/{id}").text)
            form = {"csrf_token": client.csrf_token, "label": label}
            assert client.post(f"/messages/{id}/mark", data=form).status_code == 303
    assert list(model.history(Selection())) == before
    assert offered == [False, True]
