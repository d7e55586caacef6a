"""All the logits behind an answer of gemlet.npu. As a program it serves a test that needs another ONNX Runtime:

python npu_logits.py < pickle of (folder, keywords of the model, prompts) > pickle of (answers, trace of the last)
"""

import pickle
import sys
from unittest import mock

import numpy as np

CAP = 30


def answer(model, prompt):
    """A greedy reply of three tokens, and the logits that each was picked from, after the soft cap."""
    from gemlet.npu._decoder import Decoder

    rows, logits = [], Decoder.logits

    def recording(decoder, row):
        rows.append(np.frombuffer(found := logits(decoder, row), np.float32))
        return found

    with mock.patch.object(Decoder, "logits", recording):
        reply = model.generate(prompt, max_tokens=3, temperature=0, ignore_eos=True)
    return reply, CAP * np.tanh(np.stack(rows) / CAP)


def answer_all(folder, keywords, prompts):
    import gemlet.npu

    with gemlet.npu.Model(folder, threads=1, **keywords) as model:
        return [answer(model, prompt) for prompt in prompts], model.trace(prompts[-1])["logits"]


if __name__ == "__main__":
    pickle.dump(answer_all(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
