"""A round of LoRA on text, against a textbook peft loop.

A BERT of MiniLM's size with random weights stands in for MiniLM, and random words for SST-2.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from fl.bench.textbook import pytorch_defaults
from fl.bench.workloads import NEVER, Bench, Section, interleaved
from fl.engine.simulation import Simulation
from fl.errors import InputError
from fl.models.pretrained.text import NO_TOKEN
from fl.settings import hub

MINILM = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}
ROUND = {
    **{"text_column": "text", "max_tokens": 32, "finetune": "lora", "lora_rank": 4},
    **{"optimizer": "adam", "lr": 3e-3, "local_steps": 3, "batch_size": 16},
    **{"clients": 10, "partition": "iid", "eval_every": NEVER},
}
_WORDS = [f"w{number}" for number in range(1000)]
_TEXTS = 4000


def short_texts(bench: Bench) -> Section:
    """Time a round on texts of 11 words on average, like SST-2's phrases."""
    return _against_peft(bench, np.random.default_rng(0).geometric(1 / 11, _TEXTS))


def full_texts(bench: Bench) -> Section:
    """Every text fills `max_tokens`, so there is no padding to save."""
    return _against_peft(bench, np.full(_TEXTS, 32))


def _against_peft(bench: Bench, lengths: np.ndarray) -> Section:
    try:
        hub.require_extra("This section")
    except InputError as error:
        return {"baseline": {"as": str(error)}}
    with TemporaryDirectory() as scratch:
        own = _save_stand_ins(Path(scratch), lengths)
        ours = {
            "auto": bench.simulation(ROUND, **own),
            "shared pass": bench.simulation(ROUND, **own, engine="stacked"),
        }
        contenders = {
            "baseline": PeftLoop(ours["auto"], trims=False).advance,
            "baseline, trimmed": PeftLoop(ours["auto"], trims=True).advance,
            **{name: simulation.advance for name, simulation in ours.items()},
        }
    times = interleaved(contenders, bench.device, bench.repeats)
    rows: Section = {
        name: {"ms": 1000 * t, "speedup": times["baseline"] / t} for name, t in times.items()
    }
    for name, simulation in ours.items():
        rows[name]["as"] = f"{simulation.choice.engine} {simulation.choice.precision}"
    return rows


def _save_stand_ins(folder: Path, lengths: np.ndarray) -> dict[str, Any]:
    from transformers import BertConfig, BertModel, BertTokenizer

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    BertTokenizer(vocab={word: at for at, word in enumerate(vocabulary)}).save_pretrained(folder)
    config: Any = BertConfig.from_dict({"vocab_size": len(vocabulary), **MINILM})
    BertModel(config).save_pretrained(folder)
    rng = np.random.default_rng(0)
    rows = (f"{' '.join(rng.choice(_WORDS, n))},{at % 2}\n" for at, n in enumerate(lengths))
    (folder / "texts.csv").write_text("text,label\n" + "".join(rows))
    return {"model": f"hf:{folder}", "dataset": str(folder / "texts.csv")}


class PeftLoop:
    """FedAvg as peft's manual suggests it: one model, into which each client loads the adapter.

    It uses float32, and the tokens are on the device already.
    """

    def __init__(self, like: Simulation, trims: bool) -> None:
        """`trims` pads a batch to its longest text, and not to `max_tokens`."""
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForSequenceClassification

        s = self._settings = like.settings
        self._federation, self._trims, self._round = like.federation, trims, 0
        base = AutoModelForSequenceClassification.from_pretrained(
            hub.folder_of("model", s.model, s.data_dir), num_labels=like.dataset.classes
        )
        config = LoraConfig(task_type="SEQ_CLS", r=s.lora_rank, target_modules=["query", "value"])
        self.model = get_peft_model(base, config).to(like.device).train()
        tokens, self._y = like.federation.train.x, like.federation.train.y
        self._ids, self._mask = tokens.long().clamp(min=0), (tokens != NO_TOKEN).long()

    @pytorch_defaults()
    def advance(self) -> None:
        from peft import get_peft_model_state_dict, set_peft_model_state_dict

        def adapter() -> dict[str, torch.Tensor]:
            return {key: t.clone() for key, t in get_peft_model_state_dict(self.model).items()}

        self._round += 1
        start, states = adapter(), []
        for client in self._federation.sample(self._round)[0]:
            set_peft_model_state_dict(self.model, dict(start))
            self._train(torch.tensor(self._federation.own[client], device=self._y.device))
            states.append(adapter())
        mean = {key: torch.stack([state[key] for state in states]).mean(0) for key in start}
        set_peft_model_state_dict(self.model, mean)

    def _train(self, own: torch.Tensor) -> None:
        s = self._settings
        optimizer = torch.optim.Adam([p for p in self.model.parameters() if p.requires_grad], s.lr)
        for _ in range(s.local_steps or 1):
            index = own[torch.randint(len(own), (s.batch_size,), device=own.device)]
            ids, mask = self._ids[index], self._mask[index]
            width = int(mask.sum(1).max()) if self._trims else ids.shape[1]
            logits = self.model(input_ids=ids[:, :width], attention_mask=mask[:, :width]).logits
            optimizer.zero_grad()
            F.cross_entropy(logits, self._y[index]).backward()
            optimizer.step()
