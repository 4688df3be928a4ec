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
_PARTITION_OF = {"shards_per_client": "shards", "similarity": "sorted", "group_bias": "groups"}

Aspect = Literal[
    "defaults",  # It only fills other settings, so it is no part of a cell's id.
    "runtime",  # Where and how a cell runs. This is no part of its id either.
    "source",  # Which data is read.
    "reading",  # How a data file becomes examples.
    "partition",  # Which client holds which example.
    "client_data",  # Whether the examples can be dealt out and poisoned as asked.
    "model",  # How the network is built.
    "lora",  # LoRA's factors.
    "model_check",  # What the cell asks of that network.
    "attack",  # The attacked rounds, and none before them.
    "training",  # The rounds themselves.
    "evaluation",  # What is measured.
    "cost",  # The time that a round takes.
]


class Affects:
    """Marks what a setting affects. Ids, caches and checks find their settings by these marks.

    Args:
        *aspects: The parts of a cell that depend on the setting.
        inherited: Whether a pretraining (`init_from`) takes the setting over from its cell.
    """

    def __init__(self, *aspects: Aspect, inherited: bool = True) -> None:
        self.aspects, self.inherited = frozenset(aspects), inherited


class Settings(Strict):
    """A new setting needs its `Affects` and, if it decides numbers, a line in baseline.json."""

    preset: Annotated[Literal["fedgram", "xmam"], Affects("defaults")] = "fedgram"
    """The paper whose defaults fill the settings that you leave out."""
    protocol: Annotated[Literal["standard", "authors"], Affects("defaults")] = "standard"
    """The sound reading of that paper, or what its released code does."""

    dataset: Annotated[str, Affects("source", "cost")] = "digits"
    """A name, the path of an .npz, a table or a folder, or `hf:NAME_OR_FOLDER`."""
    data_dir: Annotated[Path, Affects("runtime", "source", "model")] = Path("data")
    """Where named data sets and pretrained models are read from and downloaded to."""
    label_column: Annotated[str, Affects("reading")] = "label"
    """The label column of a table."""
    client_column: Annotated[str | None, Affects("reading")] = None
    """The column that names each row's client, for a natural partition."""
    text_column: Annotated[str | None, Affects("reading")] = None
    """The column whose text is the input. It needs a model of text, `hf:NAME`."""
    max_tokens: Annotated[int, Field(gt=0, le=2**15), Affects("model")] = 128
    """A longer text loses its end. The model's special tokens count."""
    ignore_columns: Annotated[tuple[str, ...], Affects("reading")] = ()
    """Columns that are no features, such as an id."""
    accept_columns: Annotated[tuple[str, ...], Affects("runtime", "source")] = ()
    """Columns to take as they are read, though they look like an id or misread numbers."""
    test_share: Annotated[Share, Field(gt=0, lt=1), Affects("reading")] = 0.2
    """The share held out for testing when the data has no test split."""
    image_size: Annotated[PositiveInt, Affects("reading")] = 32
    """The side to which a folder's images are resized."""
    normalize: Annotated[bool, Affects("training")] = False
    """Standardise each channel of images. Otherwise pixels lie in [0, 1]."""
    augment: Annotated[bool, Affects("client_data", "training")] = False
    """Random crops (padding 4) and horizontal flips."""

    clients: Annotated[PositiveInt, Affects("partition", "model_check", "cost")] = 500
    """The size of the population."""
    per_round: Annotated[PositiveInt, Affects("training", "cost")] = 50
    """Clients sampled in each round."""
    partition: Annotated[
        Literal["dirichlet", "iid", "uneven", "natural", "shards", "sorted", "groups"],
        Affects("partition"),
    ] = "dirichlet"
    """`uneven` has Dirichlet sizes but IID labels; `natural` follows the data's own clients.
    `shards` and `sorted` cut the examples, sorted by label, into equal blocks. `groups` has one
    group of clients for each class."""
    beta: Annotated[PositiveFloat, Affects("partition")] = 1.0
    """The Dirichlet concentration; smaller is more skewed. `beta: iid` sets `partition: iid`."""
    shards_per_client: Annotated[PositiveInt, Affects("partition")] = 2
    """The blocks that each client draws under `partition: shards`."""
    similarity: Annotated[Share, Affects("partition")] = 0.0
    """The share of the examples that `partition: sorted` deals IID."""
    group_bias: Annotated[Share, Affects("partition")] = 0.5
    """The chance that an example goes to its own class's group under `partition: groups`."""
    min_examples: Annotated[PositiveInt | None, Affects("partition")] = None
    """Smaller clients are topped up to this. By default 10, or half the mean size if less."""
    server_pool: Annotated[PositiveInt, Affects("partition")] = 200
    """Training examples set aside for the server: at most a fifth of all, at least one a class."""
    coverage: Annotated[Share, Field(gt=0), Affects("client_data", inherited=False)] = 1.0
    """The share of the classes in the auxiliary set."""
    validation: Annotated[Share, Field(lt=1), Affects("partition")] = 0.0
    """The share of the training set held out to pick rounds without the test set."""

    attack: Annotated[Method, Affects("model_check", "attack", inherited=False)]
    """An attack's name, or a mapping with `name` and parameters. By default `none`."""
    malicious: Annotated[Share, Affects("client_data", inherited=False)] = 0.1
    """The share of the population that attacks."""
    attackers: Annotated[Literal["share", "count"], Affects("training", inherited=False)] = "share"
    """`share` samples blindly, so a round has any number; `count` fixes the number in a round."""
    attacker_data: Annotated[Literal["own", "pooled"], Affects("client_data", inherited=False)] = (
        "own"
    )
    """`own` deals attackers a part like any client. `pooled` deals all examples to the honest
    clients, and gives each attacker a random sample of them, of the mean size."""
    knowledge: Annotated[Literal["own", "benign", "all"], Affects("attack", inherited=False)] = (
        "benign"
    )
    """What attackers know. `own`: their clients' data and the global models. `benign`: also the
    round's honest updates. `all`: also the server's data and the defense's whole memory."""
    attack_start: Annotated[PositiveInt, Affects("attack", inherited=False)] = 1
    """The first attacked round. Outside the attacked rounds every client is honest."""
    attack_stop: Annotated[PositiveInt | None, Affects("attack", inherited=False)] = None
    """The last attacked round."""
    attack_every: Annotated[PositiveInt, Affects("attack", inherited=False)] = 1
    """Attack in every k-th round, counted from `attack_start`."""
    watch: Annotated[Method | None, Affects("client_data", "attack", inherited=False)] = None
    """A backdoor whose success is measured although nobody plants it."""
    defense: Annotated[Method, Affects("model_check", "training", inherited=False)]
    """A defense's name, a mapping, or a list of stages. By default `fedavg`."""

    model: Annotated[str, Affects("model", "cost")] = "resnet8"
    """A built-in model, a plugin's, torchvision's, or a pretrained `hf:NAME` or `timm:NAME`."""
    finetune: Annotated[Literal["all", "head", "lora"], Affects("model")] = "all"
    """What trains in a pretrained model: all of it, its new head, or that and LoRA's factors."""
    lora_rank: Annotated[int, Field(gt=0, le=4096), Affects("lora")] = 8
    """r: a layer's weight gains `α/r·B·A`, where A has r rows."""
    lora_alpha: Annotated[PositiveFloat, Affects("lora")] = 8.0
    """LoRA's α."""
    lora_targets: Annotated[tuple[str, ...], Affects("lora")] = ()
    """How the names of the layers with LoRA end. By default peft's own targets."""
    lora_frozen_a: Annotated[bool, Affects("lora")] = False
    """Train only B, so that the mean of the clients' factors gives the mean of their products."""
    input_size: Annotated[Annotated[int, Field(gt=0, le=4096)] | None, Affects("model")] = None
    """The side to which a pretrained model resizes images. By default only if it must."""
    init_from: Annotated["Settings | str | None", Affects("training", inherited=False)] = None
    """Start from another cell's final weights: its folder, or the settings of a pretraining. That
    is FedAvg with no attack, and has the cell's other settings but `rounds`, `lr`, `eval_every` and
    `record`."""
    rounds: Annotated[PositiveInt, Affects("training", inherited=False)] = 2000
    """Rounds of training."""
    local_steps: Annotated[PositiveInt | None, Affects("training", "cost")] = 5
    """Steps of each client in a round."""
    local_epochs: Annotated[PositiveInt | None, Affects("training", "cost")] = None
    """Passes over a client's data in a round, in place of `local_steps`."""
    batch_size: Annotated[
        int, Field(gt=0, le=MAX_BATCH), Affects("model_check", "training", "cost")
    ] = 32
    """Examples in each step: at most 65,536."""
    optimizer: Annotated[Literal["sgd", "adam", "adamw"], Affects("training")] = "sgd"
    """The clients' optimiser, with PyTorch's defaults. It starts afresh in every round."""
    lr: Annotated[PositiveFloat, Affects("training", inherited=False)] = 0.1
    """The clients' rate in round 1."""
    lr_decay: Annotated[PositiveFloat, Affects("training")] = 1.0
    """The factor on that rate from one round to the next."""
    momentum: Annotated[Decay, Affects("training")] = 0.0
    """SGD momentum, which starts from zero in every round."""
    weight_decay: Annotated[NonNegativeFloat, Affects("training")] = 0.0
    """Weight decay, as that optimiser applies it."""
    proximal: Annotated[NonNegativeFloat, Affects("training")] = 0.0
    """FedProx's μ: the loss gains `μ/2·‖w − global‖²`."""
    worker_momentum: Annotated[Decay, Affects("model_check", "training")] = 0.0
    """β: a client keeps `m ← β·m + (1 − β)·u` across its rounds, from 0, and sends `m`."""
    client_dropout: Annotated[Share, Field(lt=1), Affects("training")] = 0.0
    """The chance that a sampled client sends nothing. That is no rejection."""
    client_buffers: Annotated[Literal["global", "own"], Affects("model_check", "training")] = (
        "global"
    )
    """Whether a client starts from the global BatchNorm buffers, or from those that it kept."""
    update_vector: Annotated[Literal["parameters", "state_dict"], Affects("training")] = (
        "parameters"
    )
    """What attacks and defenses see as an update. `state_dict` adds buffers and counters."""
    weighting: Annotated[Literal["equal", "size"], Affects("training")] = "equal"
    """`size` weights each update by its client's number of examples."""
    secure_groups: Annotated[PositiveInt | None, Affects("training", inherited=False)] = None
    """The server sees only the sums of random groups of at least this many clients, as under secure
    aggregation."""
    dp: Annotated[Privacy | None, Affects("training")] = None
    """Client-level differential privacy, as `{clip: C, noise: z, delta: 1e-5}`."""
    server_optimizer: Annotated[ServerOptimizer, Affects("training")] = ServerOptimizer()
    """`sgd`, `momentum`, `adam` or `yogi`, as a name or a mapping with parameters."""
    server_lr: Annotated[PositiveFloat, Affects("training")] = 1.0
    """The factor on the server's step."""
    eval_every: Annotated[PositiveInt, Affects("evaluation", inherited=False)] = 1
    """Rounds between evaluations. The last round is always evaluated."""
    record: Annotated[
        tuple[Record, ...], Affects("client_data", "model_check", "evaluation", inherited=False)
    ] = ()
    """Extra measurements for single figures, taken in evaluated rounds."""
    seed: Annotated[NonNegativeInt, Affects("partition", "training")] = 0
    """The root of every random stream."""
    precision: Annotated[Literal["fp32", "bf16"], Affects("training")] = "fp32"
    """The arithmetic of local training and evaluation. Attacks and defenses never use less than
    float32."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), Affects("runtime")] = "auto"
    """`cpu`, `cuda` or `cuda:N`; `auto` takes a GPU if there is one."""
    engine: Annotated[Literal["auto", "stacked", "looped"], Affects("runtime", "model_check")] = (
        "auto"
    )
    """Train many clients as one batched model, or one at a time."""
    threads: Annotated[PositiveInt, Affects("runtime")] = 1
    """CPU threads. Equal weights are promised only for equal hardware and threads."""
    chunk: Annotated[PositiveInt | None, Affects("runtime")] = None
    """Clients stacked at once. By default it follows from the model's size and a GPU's memory."""
    graph: Annotated[bool, Affects("runtime")] = True
    """On a GPU, replay the stacked training step as a CUDA graph."""
    kernels: Annotated[bool, Affects("runtime")] = True
    """Use our fused kernels. They need a C compiler, and on a GPU Python's headers."""
    checkpoint_seconds: Annotated[NonNegativeFloat, Affects("runtime")] = 120
    """Time between checkpoints."""
    client_memory_gb: Annotated[PositiveFloat, Affects("runtime", "model_check")] = 4.0
    """The most that all clients together may keep across rounds."""
    plugins: Annotated[tuple[Path, ...], Affects("runtime", "source", "model")] = ()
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
        for key, partition in _PARTITION_OF.items():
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
        if self.secure_groups and self.secure_groups > self.per_round:
            raise ValueError(
                f"secure_groups ({self.secure_groups}) is above per_round ({self.per_round}), so "
                "no group could be filled."
            )
        if self.secure_groups and self.dp:
            raise ValueError(
                "dp has the server clip each client's update, which secure_groups hides from it. "
                "Leave one of them out."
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
            **dict.fromkeys(affecting("lora"), (self.finetune == "lora", "finetune=lora")),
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
    def attacker_count(self) -> int:
        """The attackers in a round under `attackers: count`, and else those in the population."""
        return self.round_attackers if self.attackers == "count" else self.population_attackers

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


_MARKS = {
    name: next(mark for mark in field.metadata if isinstance(mark, Affects))
    for name, field in Settings.model_fields.items()
}


@cache
def affecting(*aspects: Aspect) -> tuple[str, ...]:
    """The names of the settings that affect any of these aspects."""
    return tuple(name for name, mark in _MARKS.items() if mark.aspects.intersection(aspects))


def is_inherited(name: str) -> bool:
    """Whether a pretraining takes this setting over from its cell."""
    return name not in _MARKS or _MARKS[name].inherited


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
