"""Trained weights: Gemma 3 270M in the Gemma 4 layout, as no test may count on having Gemma 4 itself."""

import pytest

GREEDY = ["--raw", "--temperature", 0, "--max-tokens"]


@pytest.mark.parametrize(
    ("prompt", "continuation"),
    [
        ("Monday, Tuesday, Wednesday,", " Thursday, Friday, Saturday"),
        ("1, 2, 3, 4, 5,", " 6, 7"),
    ],
)
def test_text_makes_sense(gemlet, trained_model, prompt, continuation):
    assert gemlet.json("run", "-m", trained_model, *GREEDY, 8, prompt)["text"].startswith(continuation)


def test_a_date_is_copied_from_far_beyond_the_window(gemlet, trained_model):
    filler = " ".join(f"Room {number} has {number * 7 % 23} chairs." for number in range(200))
    prompt = f"The launch date is 17 March 2031. {filler} The launch date is"
    for chunk in [100, 2048]:
        reply = gemlet.json("run", "-m", trained_model, *GREEDY, 12, "--prefill-chunk", chunk, prompt)
        assert len(reply["prompt_ids"]) > 2000
        assert reply["text"].startswith(" 17 March 2031")
