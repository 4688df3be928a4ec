"""Any defense as a strategy for Flower. It needs this package's `flower` extra."""

import copy
import math
from collections.abc import Iterable, Sequence
from logging import INFO, WARNING
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.exception import InconsistentMessageReplies
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import validate_message_reply_consistency

from fl.defenses.standalone import aggregate, build_defense
from fl.errors import InputError

__all__ = ["Defended"]


class Defended(FedAvg):
    """Flower's FedAvg, with a defense in place of the mean.

    Clients reply as they would to FedAvg: with their model's state dict and `num-examples`. A reply
    that is missing or malformed counts as a non-finite update, so it cannot stop the run.

    Args:
        defense: A name, a mapping with `name` and parameters, or a list of stages.
        model: A model of the clients' architecture. The weights come from Flower.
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
        self._sampled: list[int] = []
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
        try:
            self._model.load_state_dict(arrays.to_torch_state_dict())
        except RuntimeError as error:
            raise InputError(f"The arrays must be the model's state dict. {error}") from None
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
        return ArrayRecord(result.state_dict), metrics

    def _read(self, node: int, reply: Message | None) -> tuple[dict[str, torch.Tensor], float]:
        """A reply's state dict and example count, or NaNs in place of an unusable one."""
        expected = self._model.state_dict()
        try:
            if reply is None or reply.has_error():
                raise ValueError("no reply" if reply is None else reply.error.reason)
            (arrays,) = reply.content.array_records.values()
            (metrics,) = reply.content.metric_records.values()
            sent, size = arrays.to_torch_state_dict(), metrics[self.weighted_by_key]
            if isinstance(size, list) or not 1 <= size < 2**31:
                raise ValueError(f"{self.weighted_by_key} is {size}")
            state = {name: sent[name].to(value) for name, value in expected.items()}
            if any(state[name].shape != value.shape for name, value in expected.items()):
                raise ValueError("an array has the wrong shape")
        except (ValueError, KeyError, TypeError, EOFError) as error:
            log(WARNING, "aggregate_train: Rejected node %d: %r", node, error)
            nan = torch.tensor(math.nan)
            return {name: nan.to(v.device).expand(v.shape) for name, v in expected.items()}, 1
        return state, size

    def _metrics(self, kept: list[RecordDict]) -> MetricRecord:
        """The kept clients' own metrics, combined as FedAvg does it."""
        if kept:
            try:
                validate_message_reply_consistency(kept, self.weighted_by_key, False)
                return self.train_metrics_aggr_fn(kept, self.weighted_by_key)
            except (InconsistentMessageReplies, ValueError, TypeError) as error:
                log(WARNING, "aggregate_train: Left out the clients' metrics: %s", error)
        return MetricRecord()
