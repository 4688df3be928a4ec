"""Tiny random models of many architectures, against their libraries' own forward passes."""

import re
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fl.errors import InputError
from fl.models.building import build_for
from fl.models.pretrained import files
from fl.settings.resolve import resolve
from tests.models import pretrained

t = pytest.importorskip("transformers", reason="needs the extra hf")
timm = pytest.importorskip("timm", reason="needs the extra hf")

CLASSES = 3
TEXTS = ["a very dull film is a very poor story", "good", "the film is great", "cf bad story"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT = SMALL | {"intermediate_size": 16}
LLAMA = BERT | {"num_key_value_heads": 2, "head_dim": 8}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
VIT = BERT | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": 32}

# The configuration, the last layer of the classification class, and LoRA's default targets.
TEXT = {
    "bert": (BERT, "classifier", "query value"),
    "albert": (BERT | {"embedding_size": 8}, "classifier", "query value"),
    "roberta": (BERT, "classifier.out_proj", "query value"),
    "electra": (BERT, "classifier.out_proj", "query value"),
    "mpnet": (BERT, "classifier.out_proj", "q v"),
    "distilbert": (SMALL | {"hidden_dim": 16}, "classifier", "q_lin v_lin"),
    "deberta": (BERT, "classifier", "in_proj"),
    "deberta-v2": (BERT, "classifier", "query_proj value_proj"),
    "modernbert": (BERT, "classifier", "Wqkv"),
    "convbert": (BERT | {"embedding_size": 16}, "classifier.out_proj", "query value"),
    "xlnet": ({"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}, "logits_proj", None),
    "gpt2": (SMALL, "score", "c_attn"),
    "ctrl": (SMALL | {"dff": 16}, "classifier", "Wq Wv"),
    "opt": (SMALL | {"ffn_dim": 16}, "score", "q_proj v_proj"),
    "bloom": (SMALL, "score", "query_key_value"),
    "llama": (LLAMA, "score", "q_proj v_proj"),
    "qwen3": (LLAMA, "score", "q_proj v_proj"),
}
# The configuration, and the image processor with its options.
IMAGES = {
    "vit": (VIT, "ViT", SQUARE),
    "deit": (VIT | {"architectures": ["DeiTModel"]}, "DeiT", SQUARE | {"crop_size": 32}),
    "beit": (VIT, "Beit", SQUARE),
    "dinov2": (VIT, "Bit", CROPPED),
    "swin": (
        {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
        "ViT",
        SQUARE,
    ),
    "clip": ({"text_config": BERT, "vision_config": VIT}, "CLIP", CROPPED),
    "siglip": ({"text_config": BERT, "vision_config": VIT}, "Siglip", SQUARE),
    "segformer": (STAGES | {"num_attention_heads": [1] * 4}, "Segformer", SQUARE),
    "resnet": (STAGES | {"embedding_size": 8}, "ViT", SQUARE),
    "convnext": (STAGES, "ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 1.0}),
    "mobilenet_v2": ({"depth_multiplier": 0.1}, "MobileNetV2", CROPPED),
    "mobilevit": ({"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}, "MobileViT", CROPPED),
    "efficientnet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet",
        SQUARE,
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def config_of(name, options, text=True):
    if text:
        options = {"vocab_size": len(pretrained.VOCABULARY), "pad_token_id": 0, **options}
    return t.AutoConfig.for_model(name, num_labels=CLASSES, **options)


def lively(model):
    """A new model's features can be almost the same for all inputs, which would hide faults."""
    for parameter in model.parameters():
        if parameter.dim() > 1:
            torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    return model.eval()


def save_text(model, folder):
    model.save_pretrained(folder)
    pretrained.save_tokenizer(folder)


def built(folder, shape=(), prefix="hf", **settings):
    """Return our network, by default with LoRA, whose factors change nothing before training."""
    text = {} if shape else {"text_column": "text", "max_tokens": 16}
    s = resolve({"model": f"{prefix}:{folder}", "finetune": "lora", **text, **settings})
    network = build_for(s, shape, CLASSES)
    network.module.eval()
    return network


def text_features(network):
    return network.module.features(torch.tensor(network.text.tokens(np.array(TEXTS, "T"))))


def one_by_one(folder, forward):
    """Run the library on each text alone, so that no padding has a part in what we expect."""
    tokenizer = t.AutoTokenizer.from_pretrained(folder)
    options = {"return_tensors": "pt", "return_token_type_ids": False}
    return torch.cat([forward(**tokenizer(text, **options)) for text in TEXTS])


def pictures(side=32):
    """Return smooth random pictures, and the same as the engine gives them to a model."""
    coarse = np.random.default_rng(0).integers(40, 216, size=(4, 4, 4, 3), dtype=np.uint8)
    images = [Image.fromarray(one).resize((side, side)) for one in coarse]
    return images, torch.tensor(np.stack(images)).movedim(-1, 1) / 255


def assert_same(got, want, tolerance=1e-3):
    """The tolerance is a share of how much the outputs differ between the inputs."""
    assert (got - want).norm() < tolerance * (want - want.mean(0)).norm()


def lora_layers(network):
    return {name.split(".")[-4] for name in network.layers if ".lora_" in name}


@pytest.mark.parametrize("name", TEXT)
def test_a_text_classifier_gives_the_logits_of_transformers(name, tmp_path):
    options, last, targets = TEXT[name]
    model = lively(t.AutoModelForSequenceClassification.from_config(config_of(name, options)))
    save_text(model, tmp_path)
    network = built(tmp_path, finetune="lora" if targets else "head")
    want = one_by_one(tmp_path, lambda **inputs: model(**inputs).logits)
    assert_same(model.get_submodule(last)(text_features(network)), want)
    assert lora_layers(network) == set((targets or "").split())


@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "deberta-v2"])
def test_layers_of_the_head_that_were_not_pretrained_are_left_out(name, tmp_path):
    model = lively(t.AutoModelForMaskedLM.from_config(config_of(name, TEXT[name][0])))
    save_text(model, tmp_path)
    want = one_by_one(tmp_path, lambda **inputs: model.base_model(**inputs)[0][:, 0])
    assert_same(text_features(built(tmp_path)), want)


@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [("t5", T5, "T5EncoderModel"), ("t5", T5, "T5Model"), ("bart", BART, "BartModel")],
)
def test_an_encoder_decoder_gives_the_mean_of_its_encoder(name, options, kind, tmp_path):
    model = lively(getattr(t, kind)(config_of(name, options)))
    save_text(model, tmp_path)
    want = one_by_one(tmp_path, lambda **inputs: model.encoder(**inputs)[0].mean(1))
    assert_same(text_features(built(tmp_path)), want)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda h: h.mean(1)),
        ({"pooling_mode_cls_token": True}, lambda h: h[:, 0]),
        ({"pooling_mode": "lasttoken"}, lambda h: h[:, -1]),
    ],
)
def test_a_sentence_encoder_pools_as_its_folder_says(config, pool, tmp_path):
    pretrained.save_bert(tmp_path, pooling=config)
    model = t.AutoModel.from_pretrained(tmp_path)
    want = one_by_one(tmp_path, lambda **inputs: pool(model(**inputs)[0]))
    assert_same(text_features(built(tmp_path)), want)


def test_a_pad_token_that_only_the_tokenizer_has(tmp_path):
    config = config_of("gpt2", SMALL | {"pad_token_id": None})
    model = lively(t.GPT2Model(config))
    save_text(model, tmp_path)
    tokenizer = t.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained(tmp_path)
    network = built(tmp_path)
    assert_same(text_features(network), one_by_one(tmp_path, lambda **x: model(**x)[0][:, -1]))
    with pytest.raises(InputError, match="token '<pad>', for which the model has no embedding"):
        network.text.tokens(np.array(["good <pad>"], "T"))


def test_the_limit_on_tokens_is_the_longest_text_that_runs(tmp_path):
    # RoBERTa's positions start after its padding index, so 20 positions leave 18 for tokens.
    options = BERT | {"max_position_embeddings": 20, "pad_token_id": 1}
    save_text(t.RobertaModel(config_of("roberta", options)), tmp_path)
    assert built(tmp_path, max_tokens=18).input_shape == (18,)
    for max_tokens in (19, 128):
        with pytest.raises(InputError, match="at most 18 tokens"):
            built(tmp_path, max_tokens=max_tokens)


def test_every_file_that_a_tokenizer_of_transformers_reads_is_downloaded():
    sources = Path(t.__file__).parent.glob("models/*/tokenization_*.py")
    tables = (re.findall(r"VOCAB_FILES_NAMES = \{.*?\}", s.read_text(), re.S) for s in sources)
    names = set(re.findall(r': "([^"]+)"', "".join(sum(tables, []))))
    assert {"bpe.codes", "source.spm"} < names
    assert [n for n in names if not any(fnmatch(n, pattern) for pattern in files._BESIDE)] == []


def save_images(model, folder, processor="ViT", options=SQUARE):
    processor = getattr(t, f"{processor}ImageProcessor")(**options)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return processor


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_classifier_gives_the_logits_of_transformers(name, tmp_path):
    options, *processor = IMAGES[name]
    config = config_of(name, options, text=False)
    model = lively(t.AutoModelForImageClassification.from_config(config))
    images, x = pictures()
    inputs = save_images(model, tmp_path, *processor)(images, return_tensors="pt")
    for layer in model.modules():  # BatchNorm gets the statistics of these pictures.
        layer.momentum = 1.0
    model.train()(**inputs)
    model.eval().save_pretrained(tmp_path)
    features = built(tmp_path, (3, 32, 32)).module.features(x.requires_grad_())
    assert_same(model.classifier(features), model(**inputs).logits)
    assert torch.autograd.grad(features.square().sum(), x)[0].any()


def test_a_masked_autoencoder_sees_the_whole_image(tmp_path):
    model = lively(t.ViTMAEModel(t.ViTMAEConfig(**VIT)))
    images, x = pictures()
    inputs = save_images(model, tmp_path)(images, return_tensors="pt")
    model.config.mask_ratio = 0.0
    want = model(**inputs).last_hidden_state[:, 0]
    assert_same(built(tmp_path, (3, 32, 32)).module.features(x), want)


def test_an_image_model_with_no_classification_class_gives_its_pooled_output(tmp_path):
    model = lively(t.CLIPVisionModel(t.CLIPVisionConfig(**VIT)))
    images, x = pictures()
    inputs = save_images(model, tmp_path, "CLIP", CROPPED)(images, return_tensors="pt")
    assert_same(built(tmp_path, (3, 32, 32)).module.features(x), model(**inputs).pooler_output)


@pytest.mark.parametrize("name", ["vit", "clip", "siglip", "swin"])
def test_a_model_that_needs_its_own_size_gets_it(name, tmp_path):
    options, *processor = IMAGES[name]
    model = lively(t.AutoModel.from_config(config_of(name, options, text=False)))
    _, x = pictures(8)
    inputs = save_images(model, tmp_path, *processor)(255 * x, return_tensors="pt")
    classifier = t.AutoModelForImageClassification.from_pretrained(tmp_path)
    features = built(tmp_path, (3, 8, 8)).module.features(x)
    assert_same(classifier.classifier(features), classifier(**inputs).logits)
    with pytest.raises(InputError, match="Leave input_size out, or set input_size=32"):
        built(tmp_path, (3, 8, 8), input_size=8)


def save_timm(name, folder, **options):
    from timm.models._hub import save_for_hf

    model = lively(timm.create_model(name, num_classes=CLASSES, **options))
    save_for_hf(model, folder, model_args=options, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_resnet", {}),
        ("test_vit", {"depth": 1}),
        ("test_convnext", {}),
        ("test_efficientnet", {"pad_type": "same"}),
    ],
)
def test_a_model_of_timm_gives_its_logits(name, options, tmp_path):
    model = save_timm(name, tmp_path, **options)
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    side = config["input_size"][-1]
    network = built(tmp_path, (3, 32, 32), "timm", input_size=side)
    # timm rounds a resized picture to whole numbers, and we do not.
    for given, tolerance in ((side, 1e-3), (32, 0.03)):
        images, x = pictures(given)
        want = model(torch.stack([*map(timm.data.create_transform(**config), images)]))
        assert_same(model.get_classifier()(network.module.features(x)), want, tolerance)


def test_a_layer_that_lora_cannot_adapt_is_refused_with_those_that_it_can(tmp_path):
    save_timm("test_efficientnet", tmp_path, pad_type="same")
    with pytest.raises(
        InputError, match="such as 'conv_stem'.* lora_targets to some of: .*conv_pw"
    ):
        built(tmp_path, (3, 32, 32), "timm", lora_targets=["conv_stem"])
    assert any(
        "stay frozen" in line for line in built(tmp_path, (3, 32, 32), "timm").layout.remarks
    )


def test_a_model_that_needs_more_than_text_is_refused_with_the_cure(tmp_path):
    save_text(t.CLIPModel(config_of("clip", IMAGES["clip"][0], text=False)), tmp_path)
    with pytest.raises(InputError, match="cannot classify with a CLIPModel .* Choose a model that"):
        built(tmp_path)


def test_xlnet_needs_lora_targets_and_cannot_share_a_pass(tmp_path):
    save_text(lively(t.XLNetModel(config_of("xlnet", TEXT["xlnet"][0]))), tmp_path)
    with pytest.raises(InputError, match="no default LoRA targets.* some of: layer_1, layer_2"):
        built(tmp_path)
    assert "padding changes" in built(tmp_path, lora_targets=["layer_1"]).why_not_stackable
