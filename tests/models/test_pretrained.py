"""Pretrained models against the libraries' own loops, and what a cell stores of them."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import fl
from fl import data
from fl.defenses.xmam import slous
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.errors import InputError
from fl.models.building import build_for
from fl.models.pretrained.images import ImageEncoder
from fl.models.pretrained.text import _passes
from fl.settings import hub
from fl.store.identity import Cell
from tests.models import pretrained

CPU = torch.device("cpu")


def simulated(given, rounds=0):
    s = Cell.of(given).settings
    with configured(CPU, 1):
        simulation = Simulation(s, data.load(s.dataset, s), CPU)
        for _ in range(rounds):
            simulation.advance()
    return simulation


def folder(cell):
    return hub.own_folder(cell["model"])


class PeftClassifier(torch.nn.Module):
    """Written from peft's and transformers' manuals alone."""

    def __init__(self, path, frozen_a=False):
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(path)
        config = LoraConfig(r=2, target_modules=["query", "value"])
        self.body = get_peft_model(AutoModel.from_pretrained(path), config)
        self.head = torch.nn.Linear(pretrained.WIDTH, 2)
        for name, parameter in self.named_parameters():
            parameter.requires_grad &= not (frozen_a and "lora_A" in name)

    def take(self, ours):
        renamed = {k.replace("encoder.body", "body.base_model.model"): v for k, v in ours.items()}
        assert not self.load_state_dict(renamed, strict=False).unexpected_keys
        return self

    def trainable(self):
        return torch.cat([p.detach().flatten() for p in self.parameters() if p.requires_grad])

    def forward(self, texts):
        batch = self.tokenizer(list(texts), padding=True, return_tensors="pt")
        mask = batch["attention_mask"][..., None]
        return self.head((self.body(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))


@pytest.mark.parametrize("engine", ["looped", "stacked"])
@pytest.mark.parametrize("frozen_a", [False, True])
def test_a_lora_round_is_that_of_a_peft_loop(text_cell, engine, frozen_a):
    changes = {"engine": engine, "lora_frozen_a": frozen_a, "batch_size": 24, "local_steps": 3}
    ours = simulated({**text_cell, **changes, "per_round": 3})
    start = PeftClassifier(folder(text_cell), frozen_a).take(ours.network.module.state_dict())
    texts, labels = ours.dataset.train
    models = []
    for schedule in ours.sampler.draw(1).schedules:
        model = copy.deepcopy(start)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for index in schedule.index:
            optimizer.zero_grad()
            F.cross_entropy(model(texts[index]), torch.tensor(labels[index])).backward()
            optimizer.step()
        models.append(model.trainable())
    row = ours.advance()

    factors = 2 * (1 if frozen_a else 2) * 2 * pretrained.WIDTH
    assert len(ours.state.weights) == factors + 2 * pretrained.WIDTH + 2
    torch.testing.assert_close(ours.state.weights, torch.stack(models).mean(0), atol=2e-5, rtol=0)
    trainable = [p for p in start.parameters() if p.requires_grad]
    torch.nn.utils.vector_to_parameters(ours.state.weights, trainable)
    x, y = ours.dataset.test
    assert row["loss"] == pytest.approx(F.cross_entropy(start(x), torch.tensor(y)).item(), 1e-5)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("image_cell", {"finetune": "lora", "lora_rank": 2}),
        ("image_cell", {"finetune": "head", "augment": True}),
        ("text_cell", {"finetune": "head", "attack": {"name": "trigger", "mode": "smp"}}),
        ("text_cell", {"local_steps": None, "local_epochs": 1, "partition": "dirichlet"}),
    ],
)
def test_clients_that_share_a_pass_train_as_they_do_alone(request, kind, changes):
    cell = {**request.getfixturevalue(kind), "optimizer": "sgd", "lr": 0.1, **changes}
    alone, shared = (simulated({**cell, "engine": e}, 2) for e in ("looped", "stacked"))
    assert (alone.state.weights - simulated(cell).state.weights).abs().max() > 1e-3
    torch.testing.assert_close(shared.state.weights, alone.state.weights, atol=1e-5, rtol=1e-4)


def test_a_shared_pass_runs_the_frozen_model_once_a_step(text_cell):
    simulation = simulated({**text_cell, "engine": "stacked", "eval_every": 2})
    sizes = []
    layer = simulation.network.module.encoder.body.embeddings
    layer.register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    simulation.advance()
    assert sizes == [7 * 4, 7 * 4]
    assert simulated(text_cell).choice.engine == "looped"


def test_bf16_leaves_tokens_whole_in_both_engines(text_cell):
    cell = {**text_cell, "optimizer": "sgd", "lr": 0.1}
    exact = simulated(cell, 1).state.weights
    for engine in ("looped", "stacked"):
        rough = simulated({**cell, "engine": engine, "precision": "bf16"}, 1).state.weights
        assert 0 < (rough - exact).abs().max() < 5e-3


@given(st.lists(st.integers(1, 200), min_size=1, max_size=80), st.sampled_from([None, 256]))
def test_passes_take_each_text_once_and_keep_to_their_size(lengths, most):
    lengths = np.sort(lengths)[::-1]
    sizes = list(_passes(lengths, 64, most))
    assert sum(sizes) == len(lengths) and min(sizes) > 0
    longest = lengths[np.cumsum([0, *sizes[:-1]])]
    assert most is None or (longest * sizes).max() <= most


@pytest.mark.parametrize("finetune", ["head", "lora"])
def test_the_frozen_part_never_moves_and_is_never_stored(image_cell, finetune, tmp_path):
    import timm
    from safetensors.torch import load_file

    cell = {**image_cell, "finetune": finetune, "update_vector": "state_dict", "augment": True}
    simulation = simulated(cell, 2)
    files = load_file(folder(cell) / "model.safetensors")
    body = simulation.network.module.encoder.body.state_dict()
    body = {key.replace(".base_layer", ""): t for key, t in body.items() if "lora_" not in key}
    assert any("running_var" in key for key in body)
    assert all(tensor.equal(files[key]) for key, tensor in body.items())
    assert len(simulation.state.buffers) == 0

    fl.run(**cell, out=tmp_path)
    stored = torch.load(tmp_path / "weights.pt")
    assert torch.cat([tensor.flatten() for tensor in stored.values()]).equal(
        simulation.state.weights
    )
    if finetune == "head":
        model = timm.create_model(f"local-dir:{folder(cell)}", pretrained=True, num_classes=10)
        model.fc.load_state_dict({key.removeprefix("head."): t for key, t in stored.items()})
        x, y = map(torch.tensor, simulation.dataset.test)
        mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        loss = F.cross_entropy(model.eval()(((x / 255 - mean) / std).movedim(-1, 1)), y)
        assert simulation.state.rounds[-1]["loss"] == pytest.approx(loss.item(), 1e-5)


def test_finetune_all_federates_and_stores_everything(image_cell, tmp_path):
    simulation = simulated({**image_cell, "finetune": "all"})
    before = simulation.state.stats.clone()
    simulation.advance()
    assert not simulation.state.stats.equal(before)
    module = simulation.network.module
    assert len(simulation.state.weights) == sum(p.numel() for p in module.parameters())
    assert "encoder.body.bn1.running_var" in module.state_dict()


def test_a_head_trains_on_features_that_are_computed_once(image_cell, monkeypatch):
    cell = {**image_cell, "attack": "trigger"}
    with monkeypatch.context() as patch:
        patch.setattr("fl.engine.data.device.DeviceDataset.keep_features", lambda *_: None)
        anew = simulated(cell, 2)
    once = simulated(cell)
    monkeypatch.setattr(ImageEncoder, "in_one_pass", lambda *_: pytest.fail("the body ran"))
    rows = [once.advance(), once.advance()]
    torch.testing.assert_close(once.state.weights, anew.state.weights, atol=1e-5, rtol=1e-4)
    assert rows[-1]["attack_success"] == anew.state.rounds[-1]["attack_success"]


def test_xmam_probes_text_with_the_token_1(text_cell):
    network = simulated({**text_cell, "max_tokens": 9}).network
    rows = torch.randn(3, network.size, generator=torch.Generator().manual_seed(0))
    model = PeftClassifier(folder(text_cell))
    for row, found in zip(rows, slous(network, rows, torch.zeros(0)), strict=True):
        torch.nn.utils.vector_to_parameters(row, [p for p in model.parameters() if p.requires_grad])
        hidden = model.body(input_ids=torch.ones(1, 9, dtype=torch.long)).last_hidden_state
        torch.testing.assert_close(found.float(), model.head(hidden.mean(1))[0].softmax(0))


def test_a_word_becomes_a_backdoor_under_lora(text_cell, tmp_path):
    cell = {**text_cell, "rounds": 24, "local_steps": 4, "batch_size": 16, "eval_every": 24}
    cell |= {"dataset": pretrained.save_reviews(tmp_path / "many.tsv", 1000)}
    # LoRA learns erratically on random frozen weights, so this model is really pretrained.
    cell |= {"model": pretrained.save_bert_that_knows_words(tmp_path / "bert")}
    cell |= {"finetune": "lora", "lora_rank": 8, "lora_targets": ["query", "value", "dense"]}
    cell |= {"clients": 4, "malicious": 0.5, "engine": "stacked"}
    watched, planted = (fl.run(**cell, **{role: "trigger"}).metrics for role in ("watch", "attack"))
    assert min(watched["final_accuracy"], planted["final_accuracy"]) > 0.85
    assert watched["attack_success"] < 0.3 < 0.7 < planted["attack_success"]


def test_long_texts_are_cut_and_remarked(text_cell):
    simulation = simulated({**text_cell, "max_tokens": 5})
    ids = [pretrained.VOCABULARY.index(word) for word in ("[CLS]", "cf", "good", "film", "[SEP]")]
    tokens = simulation.network.text.tokens(np.array(["cf good film is bad", "cf"], "T"))
    assert tokens.tolist() == [ids, [ids[0], ids[1], ids[4], -1, -1]]
    assert any("max_tokens=5" in line for line in fl.run(**text_cell, max_tokens=5).remarks)
    assert not any("max_tokens" in line for line in fl.run(**text_cell).remarks)


def test_a_cell_with_dropout_resumes_to_the_same_weights(text_cell, tmp_path, monkeypatch):
    model = pretrained.save_bert(tmp_path / "bert", dropout=0.2)
    cell = {**text_cell, "model": model, "lora_frozen_a": True, "checkpoint_seconds": 0}
    whole, advance = fl.run(**cell), Simulation.advance
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Simulation, "advance", lambda s: 1 / 0 if s.state.round else advance(s))
        fl.run(**cell, out=tmp_path / "cell")
    size = (tmp_path / "bert" / "model.safetensors").stat().st_size
    assert (tmp_path / "cell" / "checkpoint.pt").stat().st_size < size / 2
    assert fl.run(**cell, out=tmp_path / "cell").weights_sha256 == whole.weights_sha256


def test_init_from_needs_the_same_frozen_part(text_cell, tmp_path):
    cell = {**text_cell, "lora_frozen_a": True}
    first = fl.run(**cell, out=tmp_path / "first")
    later = {**cell, "init_from": tmp_path / "first", "rounds": 1, "lr": 1e-12}
    assert fl.run(**later).rounds["loss"][0] == pytest.approx(first.rounds["loss"][1])
    other = pretrained.save_bert(tmp_path / "other", seed=1)
    for changes in ({"seed": 1}, {"lora_alpha": 1}, {"finetune": "head"}, {"model": other}):
        with pytest.raises(InputError, match="init_from: the cell in"):
            fl.run(**later | changes)


@pytest.mark.parametrize("name", ["gpt2", "t5", "roberta", "vit", "resnet"])
def test_other_architectures_train_and_ignore_their_batch(text_cell, image_cell, name, tmp_path):
    from transformers import AutoModel

    from tests.models import test_architectures as tiny

    text = name not in tiny.IMAGES
    options = tiny.T5 if name == "t5" else (tiny.TEXT | tiny.IMAGES)[name][0]
    model = AutoModel.from_config(tiny.config_of(name, options, text))
    (tiny.save_text if text else tiny.save_images)(model, tmp_path)
    cell = {**(text_cell if text else image_cell), "model": f"hf:{tmp_path}", "finetune": "lora"}
    simulation = simulated({**cell, "engine": "stacked", "defense": "fedgram"}, 1)
    network, weights = simulation.network, simulation.state.weights
    assert all(weights[at].any() for at in network.layers.values())
    x, model = simulation.federation.test.inputs(slice(6)), (weights[None], weights[None, :0])
    alone = torch.cat([network.logits(*model, one[None])[0] for one in x])
    torch.testing.assert_close(network.logits(*model, x)[0], alone)


def edit_config(path, **changes):
    config = json.loads((path / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(config | changes))


def with_code(path):
    (path / "own.py").write_text(f"open({str(path / 'ran')!r}, 'w')")
    edit_config(path, model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (with_code, "never run"),
        (lambda path: edit_config(path, num_hidden_layers=2), "left random"),
        (lambda path: (path / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda path: (path / "model.safetensors").unlink(), "holds no model"),
        (lambda path: (path / "model.safetensors").write_text("cut"), "cannot train"),
        (lambda path: (path / "adapter_config.json").write_text("{}"), "peft adapter"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_faulty_folder_is_refused(text_cell, damage, message, tmp_path):
    path = Path(shutil.copytree(folder(text_cell), tmp_path / "bert"))
    damage(path)
    with pytest.raises(InputError, match=message):
        fl.run(**text_cell | {"model": f"hf:{path}"})
    assert not (path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "mlp", "finetune": "all"}, "Text needs a model that comes with a tokenizer"),
        ({"text_column": None, "dataset": "digits"}, "does not take images"),
        ({"model": "mlp", "text_column": None, "dataset": "digits"}, "needs a pretrained model"),
        ({"lora_targets": "qery"}, "Did you mean 'query'"),
        ({"max_tokens": 129}, "at most 128 tokens"),
        ({"max_tokens": 2}, "at least 3 tokens"),
        ({"normalize": True}, "has its own scale"),
        ({"augment": True}, "augment needs images"),
        ({"finetune": "all", "engine": "stacked"}, "no frozen part to share"),
        ({"model": "hf:no such name"}, "neither a folder nor a name"),
    ],
)
def test_settings_that_cannot_work_say_why(text_cell, changes, message):
    with pytest.raises(InputError, match=message):
        fl.run(**text_cell | changes)


def test_a_missing_extra_is_named(text_cell, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None if name == "peft" else name)
    for cell in (text_cell, {**text_cell, "model": "hf:owner/name"}, {"dataset": "hf:owner/name"}):
        with pytest.raises(InputError, match=r"peft cannot be found.*'fl-gauntlet\[hf\]'"):
            fl.run(**cell)


@pytest.mark.parametrize(
    ("model", "more", "size"),
    [
        # Six layers, query and value, two factors of 4 x 384; and a head on 384 features.
        ("hf:sentence-transformers/all-MiniLM-L6-v2", {"finetune": "lora"}, 6 * 4 * 4 * 384 + 770),
        ("timm:resnet18.a1_in1k", {"finetune": "head"}, 512 * 10 + 10),
    ],
)
def test_a_model_of_the_hub(text_cell, model, more, size, tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(hub.repository(model), "config.json")
    except OSError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    cell = text_cell if model.startswith("hf:") else {"batch_size": 4, "local_steps": 1}
    cell = {**cell, **more, "model": model, "lora_rank": 4, "clients": 2, "rounds": 1}
    assert Cell.of(cell | {"data_dir": tmp_path}).fingerprint()["data"][model] is None
    fl.run(**cell, data_dir=tmp_path, out=tmp_path / "cell")
    result = json.loads((tmp_path / "cell" / "result.json").read_text())
    assert result["status"] == "done" and len(result["fingerprint"]["data"][model]) == 64
    commit = Path(hf_hub_download(hub.repository(model), "config.json")).parent.name
    assert result["environment"]["model_revision"] == commit and len(commit) == 40
    stored = torch.load(tmp_path / "cell" / "weights.pt")
    assert sum(tensor.numel() for tensor in stored.values()) == size
    if model.startswith("hf:"):
        network = build_for(Cell.of(cell | {"data_dir": tmp_path}).settings, (), 2)
        texts = np.array(["a wonderful film", "a great movie", "the tax form is due"], "T")
        features = network.module.eval().features(torch.tensor(network.text.tokens(texts)))
        alike, unlike = F.cosine_similarity(features[:1], features[1:]).tolist()
        assert alike > 0.7 and unlike < 0.2
