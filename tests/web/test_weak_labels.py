"""A sitting with guesses, and one that goes through doubtful labels."""

import numpy as np
import pandas as pd

from tests.web.tab import saved, tab


def write_guesses(truth, seed):
    rng, table = np.random.default_rng(seed), pd.read_csv("rows.csv")
    guesses = np.where(rng.random(300) < 0.75, truth, rng.permutation(truth))
    table.assign(llm=guesses).to_csv("rows.csv", index=False)
    return guesses


def test_guesses_start_the_model_and_are_hidden_in_an_audit(truth):
    guesses = write_guesses(truth, 0)
    with tab(classes=(), weak_label=["llm"], id_column=None) as page:
        state = page.settled()
        assert [each["name"] for each in state["classes"]] == ["low", "mid", "top"]
        card = state["card"]
        assert card["sources"] == [{"name": "llm", "guess": guesses[card["row"]]}]
        assert card["guesses"]
        page.label_truly(truth, 12)
    write_guesses(truth, 1)  # the answers outlast new guesses
    with tab(classes=(), weak_label=["llm"], id_column=None) as page:
        assert page.settled()["labels"] == 12
        page.call("/rename", old="top", new="high", merge=False)
        state = page.settled()
        assert state["problem"] is None
        assert min(each["rows"] for each in state["classes"]) > 70
        page.call("/audit")
        state = page.settled()
        assert state["phase"] == "auditing"
        assert "llm" not in str(state["card"])
        assert set(pd.read_csv("run/predictions.csv").predicted_label) == {"low", "mid", "high"}


def test_the_page_goes_through_the_doubtful_labels_of_a_full_table(truth):
    given = [{"low": "top"}.get(name, "low") if row < 5 else name for row, name in enumerate(truth)]
    pd.read_csv("rows.csv").assign(kind=given).to_csv("rows.csv", index=False)
    with tab(classes=()) as page:
        card = page.settled()["card"]
        assert (card["given"], card["proposed"]) == (given[card["row"]], truth[card["row"]])
        page.call("/check", row=card["row"], label=card["given"])
        assert page.undo()["card"]["row"] == card["row"]
        while card := page.settled()["card"]:
            page.call("/check", row=card["row"], label=truth[card["row"]])
        page.call("/check", 409, row=0, label=given[0])
    assert saved().items() >= dict(enumerate(truth[:5])).items()
    assert len(saved()) < 15
    with tab(classes=()) as page:
        assert page.settled()["card"] is None


def test_a_wrong_answer_is_offered_for_a_second_look(truth):
    with tab() as page:
        for name in ("low", "mid", "top"):
            page.answer([row for row in range(1, 60) if truth[row] == name], name)
        page.answer(0, "top" if truth[0] == "low" else "low")
        assert page.settled()["issues"] >= 1
        assert page.call("/checking", on=True)["card"]["row"] == 0
        page.call("/check", row=0, label=truth[0])
        assert "given" not in page.call("/checking", on=False)["card"]
    assert saved()[0] == truth[0]
