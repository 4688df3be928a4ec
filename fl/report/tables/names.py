"""The names of methods and settings in LaTeX, figures and the page, such as `FedAvg`."""

import re
from collections.abc import Mapping, Sequence

from fl.report.load.axes import ABSENT, named
from fl.settings.values import spelling

_DEFENSES = {
    "alignins": "AlignIns",
    "arc": "ARC",
    "boba": "BOBA",
    "bucketing": "Bucketing",
    "buckets": "Buckets",
    "bulyan": "Bulyan",
    "caf": "CAF",
    "centered_clipping": "Centered clipping",
    "compass": "Compass",
    "conduct": "Conduct",
    "crfl": "CRFL",
    "deepsight": "DeepSight",
    "dnc": "DnC",
    "fedavg": "FedAvg",
    "fedgram": "FedGraM",
    "fedgram_trim": "FedGraM-Trim",
    "fedrola": "FedRoLA",
    "flame": "FLAME",
    "fldetector": "FLDetector",
    "fltrust": "FLTrust",
    "foolsgold": "FoolsGold",
    "foundationfl": "FoundationFL",
    "gauntlet": "Gauntlet",
    "indicator": "BackdoorIndicator",
    "krum": "Krum",
    "lasa": "LASA",
    "mars": "MARS",
    "median": "Median",
    "multi_krum": "Multi-Krum",
    "multi_metrics": "Multi-Metrics",
    "ndc": "NDC",
    "nnm": "NNM",
    "norm_bound": "Norm bound",
    "oracle": "Oracle",
    "random_drop": "Random drop",
    "rfa": "RFA",
    "rlr": "RLR",
    "roni": "RONI",
    "rsa": "RSA",
    "server_only": "Server only",
    "signguard": "SignGuard",
    "trimmed_mean": "Trimmed mean",
    "weak_dp": "Weak DP",
    "xmam": "XMAM",
}
_ATTACKS = {
    "a3fl": "A3FL",
    "adaptive": "Adaptive",
    "adaptive_backdoor": "Adaptive backdoor",
    "agr_tailored": "AGR-tailored",
    "bn_poison": "BatchNorm poisoning",
    "camouflage": "Camouflage",
    "cerberus": "Cerberus",
    "chameleon": "Chameleon",
    "dba": "DBA",
    "dpot": "DPOT",
    "dynamic_label_flip": "Dynamic label flip",
    "edge_case": "Edge case",
    "fang": "Fang",
    "gaussian": "Gaussian",
    "head_only": "Head only",
    "iba": "IBA",
    "impostor": "Impostor",
    "ipm": "IPM",
    "krum_adaptive": "Krum-adaptive",
    "label_flip": "Label flip",
    "layerwise": "Layer-wise",
    "lie": "LIE",
    "mimic": "Mimic",
    "min_max": "MinMax",
    "min_sum": "MinSum",
    "mpaf": "MPAF",
    "neurotoxin": "Neurotoxin",
    "none": "No attack",
    "optimized_ipm": "Optimised IPM",
    "optimized_lie": "Optimised LIE",
    "poisonedfl": "PoisonedFL",
    "rop": "ROP",
    "scaling": "Scaling",
    "semantic": "Semantic",
    "sign_flip": "Sign flip",
    "targeted_label_flip": "Targeted label flip",
    "trigger": "Trigger",
    "uniformity": "Uniformity",
    "worst case": "Worst case",
    "xmam_adaptive": "XMAM-adaptive",
}
_PARTITIONS = {"iid": "IID", "dirichlet": "Dirichlet"}
VALUES = {
    "defense": _DEFENSES,
    **dict.fromkeys(("attack", "watch", "backdoor"), _ATTACKS),
    **dict.fromkeys(("partition", "beta"), _PARTITIONS),
    "dataset": {
        "cifar10": "CIFAR-10",
        "cifar100": "CIFAR-100",
        "digits": "Digits",
        "fashion_mnist": "Fashion-MNIST",
        "mnist": "MNIST",
        "mnist_writers": "MNIST by writer",
        "svhn": "SVHN",
    },
    "model": {
        "lenet": "LeNet",
        "logistic": "Logistic",
        "mlp": "MLP",
        "small_mlp": "Small MLP",
        "resnet8": "ResNet-8",
        "resnet18": "ResNet-18",
        "vgg9": "VGG-9",
    },
}
_AXES = {
    "beta": "β",
    "dataset": "Data set",
    "dp": "DP",
    "lr": "Learning rate",
    "malicious": "Attackers (%)",
    "per_round": "Clients a round",
    "proximal": "μ",
    "secure_groups": "Group size",
    "server_lr": "Server rate",
}


class Names:
    """Translates ids into printed names.

    `own` holds a study's names by the id of a method, value or setting. They override the built-in
    ones.
    """

    def __init__(self, own: Mapping[str, str]) -> None:
        self._own = {spelling(key): name for key, name in own.items()}

    def axis(self, axis: str) -> str:
        usual = axis.partition(".")[2] or _AXES.get(axis, axis.replace("_", " ").capitalize())
        return self._own.get(spelling(axis), usual)

    def label(self, axis: str, label: str) -> str:
        """Return the printed form of a label, for places where a heading names the axis."""
        if axis == "malicious" and label != ABSENT:
            return label.removesuffix("%") if label.endswith("%") else f"{100 * float(label):g}"
        if axis not in VALUES or spelling(label) in self._own:
            return self._own.get(spelling(label), label) if not label[:1].isdigit() else label
        # Parameters or other words may follow a method's id, as in `krum(f=2)` or `lie, 3 tried`.
        name = label if label in VALUES[axis] else re.split("[ (,]", label)[0]
        rest = label.removeprefix(name)
        stages = name.split("+") if axis == "defense" else [name]
        known = (self._own.get(spelling(one), VALUES[axis].get(one, one)) for one in stages)
        return " + ".join(known) + (f" {rest}" if rest.startswith("(") else rest)

    def alone(self, axis: str, label: str) -> str:
        """Return the printed form of a label that has no heading, such as `LIE` or `β = 0.2`."""
        shown = self.label(axis, label)
        if named(axis, label) == label or (axis == "beta" and label in _PARTITIONS):
            return shown
        if axis == "malicious" and "malicious" not in self._own:
            return f"{shown}% attackers"
        return f"{self.axis(axis)} = {shown}"

    def caption(self, axes: Sequence[str], labels: Sequence[str]) -> str:
        return ", ".join(map(self.alone, axes, labels))


class TypedNames(Names):
    """Leaves ids as users type them. Markdown, and so the terminal, uses these."""

    def __init__(self) -> None:
        super().__init__({})

    def axis(self, axis: str) -> str:
        return axis

    def label(self, axis: str, label: str) -> str:
        return label

    def alone(self, axis: str, label: str) -> str:
        return named(axis, label)


IDS = TypedNames()


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def short_list(names: Sequence[str], limit: int, between: str = ", ") -> str:
    """Join the first `limit` names and count the rest, as in `a, b and 3 more`."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return between.join(names[:limit]) + more
