"""The losses of the decoder, and of the drafter that learns beside it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tools.fixtures.sizes import FULL, SLIDING

from .design import VOCABULARY_SIZE, WINDOW
from .towers import masked_mean

NO_MASKS = {FULL: None, SLIDING: None}  # network.attend makes its own.
DRAFT_STEPS = 3
BALANCE = 0.002  # The weight of the loss that keeps every expert in use.


def surprise(logits: Tensor, targets: Tensor, learnt: Tensor) -> Tensor:
    each = functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
    return masked_mean(each, learnt.flatten())


class Language:
    def __init__(self, model: Any, assistant: Any, soft_tokens: Tensor) -> None:
        self.decoder, self.assistant, self.soft_tokens = model.model.language_model, assistant, soft_tokens
        self.routes: list[Tensor] = []
        for layer in self.decoder.layers:
            layer.router.register_forward_hook(lambda _module, _input, output: self.routes.append(output[0]))
        assistant.model.layers[0].self_attn.sliding_window = WINDOW + 1  # A drafter sees one key more.

    def read(self, ids: Tensor) -> Any:
        is_text = ids < VOCABULARY_SIZE
        soft = self.soft_tokens[(ids - VOCABULARY_SIZE).clamp(min=0)]
        return self.decoder(
            inputs_embeds=torch.where(is_text[..., None], self.decoder.embed_tokens(ids * is_text), soft),
            per_layer_inputs=self.decoder.get_per_layer_inputs(ids * is_text, None),
            attention_mask=NO_MASKS,
            use_cache=False,
            return_shared_kv_states=True,
        )

    def logits(self, states: Tensor) -> Tensor:
        cap: float = self.decoder.config.final_logit_softcapping
        return torch.tanh(functional.linear(states, self.decoder.embed_tokens.weight).float() / cap) * cap

    def draft(self, seen: Any, following: Tensor) -> list[Tensor]:
        """The logits of each step of a round, for a round that starts after every position of `following`'s rows."""
        rows, length = following.shape
        states = seen.last_hidden_state[:rows].detach()
        shared = {kind: [each[:rows].detach() for each in pair] for kind, pair in seen.shared_kv_states.items()}
        embedded = self.decoder.embed_tokens(following).detach()
        logits = []
        for step in range(DRAFT_STEPS):
            drafted = self.assistant.model(
                inputs_embeds=self.assistant.pre_projection(torch.cat([embedded.roll(-step, 1), states], -1)),
                attention_mask=NO_MASKS,
                position_ids=torch.arange(1, length + 1, device=following.device)[None],
                shared_kv_states=shared,
                use_cache=False,
            ).last_hidden_state
            logits.append(self.assistant.lm_head(drafted))
            states = self.assistant.post_projection(drafted)
        return logits

    def losses(self, ids: Tensor, learnt: Tensor) -> Tensor:
        """The whole loss, the decoder's, its share of wrong tokens, and the drafter's loss."""
        ids, learnt = ids.long(), learnt[:, 1:]
        seen, targets = self.read(ids[:, :-1]), ids[:, 1:] * (ids[:, 1:] < VOCABULARY_SIZE)
        logits = self.logits(seen.last_hidden_state)
        loss = surprise(logits, targets, learnt)
        imbalance = torch.stack(self.routes).mean(1).square().mean() * self.decoder.config.num_experts**2
        self.routes.clear()

        rows = max(1, len(ids) // 4)  # The drafter needs less practice.
        drafts = [
            surprise(guess[:, :-ahead], targets[:rows, ahead:], learnt[:rows, ahead:] & learnt[:rows, :-ahead])
            for ahead, guess in enumerate(self.draft(seen, targets[:rows]), 1)
        ]
        draft_loss = torch.stack(drafts).mean()
        wrong = masked_mean(logits.argmax(2) != targets, learnt)
        return torch.stack([loss + BALANCE * imbalance + draft_loss, loss, wrong, draft_loss])
