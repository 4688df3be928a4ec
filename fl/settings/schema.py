"""Every setting of a cell. The defaults here are FedGraM's; presets.py has the others."""

import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from fl.settings import hub
from fl.settings.method import Method
from fl.settings.server import Decay, Privacy, ServerOptimizer
from fl.settings.values import Share, Strict, round_share

Record = Literal["client_accuracy", "gram_scores", "slous", "update_pca", "lambda_path", "classes"]

MAX_BATCH = 2**16

RUNTIME = frozenset(
    {"data_dir", "plugins", "device", "engine", "threads", "chunk", "graph", "kernels"}
    | {"checkpoint_seconds", "client_memory_gb", "accept_columns"}
)
"""Where and how a cell runs. None of these is part of its id."""
PRESETS = frozenset({"preset", "protocol"})
"""These only fill other settings, so cells that come out equal under two of them are shared."""
LORA = ("lora_rank", "lora_alpha", "lora_targets", "lora_frozen_a")


class Settings(Strict):
    """A new setting that decides numbers also needs its line in baseline.json."""

    preset: Literal["fedgram", "xmam"] = "fedgram"
    """The paper whose defaults fill the settings that you leave out."""
    protocol: Literal["standard", "authors"] = "standard"
    """The sound reading of that paper, or what its released code does."""

    dataset: str = "digits"
    """A name, the path of an .npz, a CSV table or a folder, or `hf:NAME_OR_FOLDER`."""
    data_dir: Path = Path("data")
    """Where named data sets and pretrained models are read from and downloaded to."""
    label_column: str = "label"
    """The label column of a CSV table."""
    client_column: str | None = None
    """The CSV column that names each row's client, for a natural partition."""
    text_column: str | None = None
    """The column whose text is the input. It needs a model of text, `hf:NAME`."""
    max_tokens: Annotated[int, Field(gt=0, le=2**15)] = 128
    """A longer text loses its end. The model's special tokens count."""
    ignore_columns: tuple[str, ...] = ()
    """CSV columns that are no features, such as an id."""
    accept_columns: tuple[str, ...] = ()
    """CSV columns to take as they are read, though they look like an id or misread numbers."""
    test_share: Annotated[Share, Field(gt=0, lt=1)] = 0.2
    """The share held out for testing when the data has no test split."""
    image_size: PositiveInt = 32
    """The side to which a folder's images are resized."""
    normalize: bool = False
    """Standardise each channel of images. Otherwise pixels lie in [0, 1]."""
    augment: bool = False
    """Random crops (padding 4) and horizontal flips."""

    clients: PositiveInt = 500
    """The size of the population."""
    per_round: PositiveInt = 50
    """Clients sampled in each round."""
    partition: Literal["dirichlet", "iid", "uneven", "natural", "shards", "sorted"] = "dirichlet"
    """`uneven` has Dirichlet sizes but IID labels; `natural` follows the data's own clients.
    `shards` and `sorted` cut the examples, sorted by label, into equal blocks."""
    beta: PositiveFloat = 1.0
    """The Dirichlet concentration; smaller is more skewed. `beta: iid` sets `partition: iid`."""
    shards_per_client: PositiveInt = 2
    """The blocks that each client draws under `partition: shards`."""
    similarity: Share = 0.0
    """The share of the examples that `partition: sorted` deals IID."""
    min_examples: PositiveInt | None = None
    """Smaller clients are topped up to this. By default 10, or half the mean size if less."""
    server_pool: PositiveInt = 200
    """Training examples set aside for the server: at most a fifth of all, at least one a class."""
    coverage: Annotated[Share, Field(gt=0)] = 1.0
    """The share of the classes in the auxiliary set."""
    validation: Annotated[Share, Field(lt=1)] = 0.0
    """The share of the training set held out to pick rounds without the test set."""

    attack: Method
    """An attack's name, or a mapping with `name` and parameters. By default `none`."""
    malicious: Share = 0.1
    """The share of the population that attacks."""
    attackers: Literal["share", "count"] = "share"
    """`share` samples blindly, so a round has any number; `count` fixes the number in a round."""
    attacker_data: Literal["own", "pooled"] = "own"
    """`own` deals attackers a part like any client. `pooled` deals all examples to the honest
    clients, and gives each attacker a random sample of them, of the mean size."""
    knowledge: Literal["benign", "own"] = "benign"
    """Whether attackers see the round's benign updates, or only those that they train themselves,
    whether they are sampled or not."""
    attack_start: PositiveInt = 1
    """The first attacked round. Outside the attacked rounds every client is honest."""
    attack_stop: PositiveInt | None = None
    """The last attacked round."""
    attack_every: PositiveInt = 1
    """Attack in every k-th round, counted from `attack_start`."""
    watch: Method | None = None
    """A backdoor whose success is measured although nobody plants it."""
    defense: Method
    """A defense's name, a mapping, or a list of stages. By default `fedavg`."""

    model: str = "resnet8"
    """A built-in model, a plugin's, torchvision's, or a pretrained `hf:NAME` or `timm:NAME`."""
    finetune: Literal["all", "head", "lora"] = "all"
    """What trains in a pretrained model: all of it, its new head, or that and LoRA's factors."""
    lora_rank: Annotated[int, Field(gt=0, le=4096)] = 8
    """r: a layer's weight gains `α/r·B·A`, where A has r rows."""
    lora_alpha: PositiveFloat = 8.0
    """LoRA's α."""
    lora_targets: tuple[str, ...] = ()
    """How the names of the layers with LoRA end. By default attention's query and value."""
    lora_frozen_a: bool = False
    """Train only B, so that the mean of the clients' factors gives the mean of their products."""
    input_size: Annotated[int, Field(gt=0, le=4096)] | None = None
    """The side to which a pretrained model resizes images. By default only if it must."""
    init_from: "Settings | str | None" = None
    """Start from another cell's final weights: its folder, or the settings of a pretraining. That
    is FedAvg with no attack, and has the cell's other settings but `rounds`, `lr`, `eval_every` and
    `record`."""
    rounds: PositiveInt = 2000
    """Rounds of training."""
    local_steps: PositiveInt | None = 5
    """Steps of each client in a round."""
    local_epochs: PositiveInt | None = None
    """Passes over a client's data in a round, in place of `local_steps`."""
    batch_size: Annotated[int, Field(gt=0, le=MAX_BATCH)] = 32
    """Examples in each step: at most 65,536."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """The clients' optimiser, with PyTorch's defaults. It starts afresh in every round."""
    lr: PositiveFloat = 0.1
    """The clients' rate in round 1."""
    lr_decay: PositiveFloat = 1.0
    """The factor on that rate from one round to the next."""
    momentum: Decay = 0.0
    """SGD momentum, which starts from zero in every round."""
    weight_decay: NonNegativeFloat = 0.0
    """Weight decay, as that optimiser applies it."""
    proximal: NonNegativeFloat = 0.0
    """FedProx's μ: the loss gains `μ/2·‖w − global‖²`."""
    worker_momentum: Decay = 0.0
    """β: a client keeps `m ← β·m + (1 − β)·u` across its rounds, from 0, and sends `m`."""
    client_dropout: Annotated[Share, Field(lt=1)] = 0.0
    """The chance that a sampled client sends nothing. That is no rejection."""
    client_buffers: Literal["global", "own"] = "global"
    """Whether a client starts from the global BatchNorm buffers, or from those that it kept."""
    update_vector: Literal["parameters", "state_dict"] = "parameters"
    """What attacks and defenses see as an update. `state_dict` adds buffers and counters."""
    weighting: Literal["equal", "size"] = "equal"
    """`size` weights each update by its client's number of examples."""
    dp: Privacy | None = None
    """Client-level differential privacy, as `{clip: C, noise: z, delta: 1e-5}`."""
    server_optimizer: ServerOptimizer = ServerOptimizer()
    """`sgd`, `momentum`, `adam` or `yogi`, as a name or a mapping with parameters."""
    server_lr: PositiveFloat = 1.0
    """The factor on the server's step."""
    eval_every: PositiveInt = 1
    """Rounds between evaluations. The last round is always evaluated."""
    record: tuple[Record, ...] = ()
    """Extra measurements for single figures, taken in evaluated rounds."""
    seed: NonNegativeInt = 0
    """The root of every random stream."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """The arithmetic of local training and evaluation. Attacks and defenses never use less than
    float32."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`; `auto` takes a GPU if there is one."""
    engine: Literal["auto", "stacked", "looped"] = "auto"
    """Train many clients as one batched model, or one at a time."""
    threads: PositiveInt = 1
    """CPU threads. Equal weights are promised only for equal hardware and threads."""
    chunk: PositiveInt | None = None
    """Clients stacked at once. By default it follows from the model's size and a GPU's memory."""
    graph: bool = True
    """On a GPU, replay the stacked training step as a CUDA graph."""
    kernels: bool = True
    """Use our fused kernels. They need a C compiler, and on a GPU Python's headers."""
    checkpoint_seconds: NonNegativeFloat = 120
    """Time between checkpoints."""
    client_memory_gb: PositiveFloat = 4.0
    """The most that all clients together may keep across rounds."""
    plugins: tuple[Path, ...] = ()
    """Python files that register attacks, defenses, models or data sets."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.per_round > self.clients:
            raise ValueError(
                f"per_round ({self.per_round}) is above clients ({self.clients}): a round "
                "cannot sample more clients than there are."
            )
        if (self.local_steps is None) == (self.local_epochs is None):
            raise ValueError("Set exactly one of local_steps and local_epochs.")
        if self.attack_stop is not None and self.attack_stop < self.attack_start:
            raise ValueError(
                f"attack_stop ({self.attack_stop}) is before attack_start ({self.attack_start})."
            )
        for key, partition in (("shards_per_client", "shards"), ("similarity", "sorted")):
            if self.partition != partition and self._changed(key):
                raise ValueError(
                    f"{key} belongs to partition {partition}, but partition is {self.partition}."
                )
        if self.attacker_data == "pooled" and self.partition == "natural":
            raise ValueError("attacker_data: pooled would undo the data's own clients.")
        if self.attacker_data == "pooled" and self.population_attackers == self.clients:
            raise ValueError("attacker_data: pooled needs an honest client. Lower malicious.")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(
                f"momentum is SGD's, and {self.optimizer} has its own. Set momentum=0."
            )
        if self.dp and self.weighting == "size":
            raise ValueError(
                "dp calibrates its noise to equal weights, so it cannot go with weighting: size."
            )
        return self

    @model_validator(mode="after")
    def _fits_the_model(self) -> Self:
        pretrained, text = hub.is_prefixed(self.model), self.text_column is not None
        if self.dataset.startswith("timm:"):
            raise ValueError("timm: names models. A data set on the hub is hf:NAME.")
        needs = {
            "finetune": (pretrained, "a pretrained model, hf:NAME or timm:NAME"),
            "input_size": (pretrained and not text, "images and a pretrained model"),
            "max_tokens": (text, "text_column"),
            "augment": (not text, "images, and this data is text"),
            "normalize": (not pretrained, "another model: a pretrained one has its own scale"),
            **dict.fromkeys(LORA, (self.finetune == "lora", "finetune=lora")),
        }
        for key, (met, need) in needs.items():
            if self._changed(key) and not met:
                raise ValueError(f"{key} needs {need}.")
        return self

    def _changed(self, key: str) -> bool:
        return getattr(self, key) != type(self).model_fields[key].default

    @property
    def population_attackers(self) -> int:
        return round_share(self.malicious, self.clients)

    @property
    def round_attackers(self) -> int:
        """Attackers in each round under `attackers: count`; otherwise about their mean number."""
        return round_share(self.malicious, self.per_round)

    @property
    def most_attackers(self) -> int:
        """The number of attackers that 99% of the rounds do not exceed."""
        if self.attackers == "count":
            return self.round_attackers
        return _hypergeometric_quantile(self.clients, self.population_attackers, self.per_round)

    @property
    def methods(self) -> list[Method]:
        return [method for method in (self.attack, self.watch, self.defense) if method]

    def describe(self) -> dict[str, Any]:
        """Every setting as JSON, local paths included. `resolve` reads it back unchanged."""
        nested = {"attack", "watch", "defense", "init_from"}
        values = self.model_dump(mode="json", exclude=nested)
        for key in sorted(nested):
            value = getattr(self, key)
            values[key] = value.describe() if isinstance(value, Method | Settings) else value
        return values


@cache
def _hypergeometric_quantile(clients: int, attackers: int, sampled: int) -> int:
    """Not SciPy's, so that planning need not import it."""

    def ways(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    honest, total = clients - attackers, 0.0
    for m in range(max(0, sampled - honest), min(attackers, sampled) + 1):
        total += math.exp(ways(attackers, m) + ways(honest, sampled - m) - ways(clients, sampled))
        if total >= 0.99 - 1e-9:
            break
    return m
