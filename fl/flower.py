"""Any defense as a strategy for Flower. It needs this package's `flower` extra."""

import copy
import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from logging import INFO, WARNING
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import validate_message_reply_consistency

from fl.defenses.standalone import aggregate, build_defense
from fl.errors import InputError

__all__ = ["Defended"]


class Defended(FedAvg):
    """Flower's FedAvg, with a defense in place of the mean.

    Clients reply as they would to FedAvg: with the arrays that they were sent, and `num-examples`.
    A reply that is missing or malformed counts as a non-finite update, so it cannot stop the run.

    Args:
        defense: A name, a mapping with `name` and parameters, or a list of stages.
        model: A model of the clients' architecture. The arrays that Flower exchanges may be its
            whole state dict or a part, such as peft's adapters. The rest is taken from this model.
        auxiliary, server_update, embedding, input_shape, seed: As in `fl.aggregate`.
        **options: Those of Flower's FedAvg, such as `min_train_nodes`.
    """

    def __init__(
        self,
        defense: Any,
        model: torch.nn.Module,
        *,
        auxiliary: tuple[Any, Any] | None = None,
        server_update: Any = None,
        embedding: str | None = None,
        input_shape: Sequence[int] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        partial_rounds = "fraction_train=1" if self.fraction_train < 1 else None
        build_defense(
            defense,
            max(1, self.min_train_nodes),
            n_setting="min_train_nodes",
            partial_rounds=partial_rounds,
        )
        self.state: dict[str, Any] = {}
        """The round number and the defense's memory. Save and restore it to resume."""
        self.rejected: dict[int, list[int]] = {}
        """By round, the sampled nodes that had no part in the aggregate."""
        self._defense, self._model = defense, copy.deepcopy(model)
        self._trainable = [p for p in self._model.parameters() if p.requires_grad]
        self._sampled: list[int] = []
        self._names: dict[str, str] = {}
        """For each array that is exchanged, its name in the model's state dict."""
        self._arguments: dict[str, Any] = {
            "auxiliary": auxiliary,
            "server_update": server_update,
            "embedding": embedding,
            "input_shape": input_shape,
            "seed": seed,
        }

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        sent = arrays.to_torch_state_dict()
        self._names = _names_in(self._model, sent)
        self._model.load_state_dict({self._names[key]: sent[key] for key in sent}, strict=False)
        # A parameter that clients do not exchange has no part in an update.
        tensors = self._model.state_dict(keep_vars=True)
        exchanged = {tensors[name] for name in self._names.values()}
        for parameter in self._trainable:
            parameter.requires_grad_(parameter in exchanged)
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._sampled = sorted(message.metadata.dst_node_id for message in messages)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if not self._sampled:
            return None, None
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        read = [self._read(node, by_node.get(node)) for node in self._sampled]
        result = aggregate(
            self._defense,
            [state for state, _ in read],
            model=self._model,
            state=self.state,
            clients=[node - 2**63 for node in self._sampled],  # Node ids are unsigned.
            sizes=[size for _, size in read],
            **self._arguments,
        )
        for note in result.notes:
            log(INFO, "aggregate_train: %s", note)
        verdicts = dict(zip(self._sampled, result.kept.tolist(), strict=True))
        self.rejected[server_round] = [node for node, kept in verdicts.items() if not kept]
        metrics = self._metrics([by_node[node].content for node, kept in verdicts.items() if kept])
        metrics["rejected"] = len(self.rejected[server_round])
        assert result.state_dict is not None  # There is a model.
        arrays = {key: result.state_dict[name] for key, name in self._names.items()}
        return ArrayRecord(arrays), metrics

    def _read(self, node: int, reply: Message | None) -> tuple[dict[str, torch.Tensor], float]:
        """Return a reply's whole state dict and example count. An unusable reply gives NaNs."""
        expected = self._model.state_dict()
        try:
            if reply is None or reply.has_error():
                raise ValueError("no reply" if reply is None else reply.error.reason)
            (arrays,) = reply.content.array_records.values()
            (metrics,) = reply.content.metric_records.values()
            sent, size = arrays.to_torch_state_dict(), metrics[self.weighted_by_key]
            if isinstance(size, list) or not 1 <= size < 2**31:
                raise ValueError(f"{self.weighted_by_key} is {size}")
            received = {name: sent[key].to(expected[name]) for key, name in self._names.items()}
            if any(value.shape != expected[name].shape for name, value in received.items()):
                raise ValueError("an array has the wrong shape")
        except Exception as error:  # On damaged bytes, np.load raises errors of many types.
            log(WARNING, "aggregate_train: Rejected node %d: %r", node, error)
            nan = torch.tensor(math.nan)
            return {name: nan.to(v.device).expand(v.shape) for name, v in expected.items()}, 1
        # A tied parameter has several names, of which clients may send only one.
        tensors = self._model.state_dict(keep_vars=True)
        by_tensor = {tensors[name]: value for name, value in received.items()}
        return {name: by_tensor.get(tensors[name], expected[name]) for name in expected}, size

    def _metrics(self, kept: list[RecordDict]) -> MetricRecord:
        """The kept clients' own metrics, combined as FedAvg does it."""
        if kept:
            try:
                validate_message_reply_consistency(kept, self.weighted_by_key, False)
                return self.train_metrics_aggr_fn(kept, self.weighted_by_key)
            except Exception as error:  # Clients choose the keys, types and sizes of metrics.
                log(WARNING, "aggregate_train: Left out the clients' metrics: %s", error)
        return MetricRecord()


def _names_in(model: torch.nn.Module, arrays: dict[str, torch.Tensor]) -> dict[str, str]:
    """Return the name in the model's state dict of each array.

    Arrays have those names, or the shorter ones under which peft saves adapters. If they were
    given as a list, Flower has numbered them, and we go by their order.
    """
    state = model.state_dict()
    whole = {name: name for name in state}
    trainable = {name: name for name, p in model.named_parameters() if p.requires_grad}
    namings = [whole, trainable]
    if hasattr(model, "peft_config"):
        from peft import get_peft_model_state_dict

        at = {tensor.data_ptr(): name for name, tensor in state.items()}
        adapters = get_peft_model_state_dict(model, save_embedding_layers=False)
        namings.insert(1, {key: at[tensor.data_ptr()] for key, tensor in adapters.items()})
    known = dict(ChainMap(*namings))
    if all(map(str.isdecimal, arrays)):
        listed = next((one.values() for one in namings if len(one) == len(arrays)), ())
        known |= {str(position): name for position, name in enumerate(listed)}
    for key, array in arrays.items():
        if key not in known or array.shape != state[known[key]].shape:
            raise InputError(
                f"The model has no tensor '{key}' of shape {tuple(array.shape)}. The arrays must "
                "be its state dict, a part of that, or its peft adapters."
            )
    return {key: known[key] for key in arrays}
