"""Prometheus metrics, from a process of their own that requests the status at each scrape."""

import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from slotwise_runtime.daemon.processes import ChildProcess
from slotwise_runtime.errors import UserError
from slotwise_runtime.metrics.status import CellStatus, DeviceStatus
from slotwise_runtime.transport.control_client import Operator


class Sample(NamedTuple):
    kind: str
    name: str
    description: str
    labels: dict[str, str]
    value: float


def iter_samples(status: dict[str, Any]) -> Iterator[Sample]:
    """Yield a sample for each field that `CellStatus` or `DeviceStatus` marks as a metric."""
    descriptions = {
        field.name: (meta.extra["kind"], meta.description)
        for struct in (CellStatus, DeviceStatus)
        for field in msgspec.structs.fields(struct)
        for meta in getattr(field.type, "__metadata__", ())
    }
    sources = [("", {}, status), *(("device_", {"device": each["name"]}, each) for each in status["devices"])]
    for prefix, labels, fields in sources:
        for key, (kind, description) in descriptions.items():
            if isinstance(value := fields.get(key), dict):
                for cause, count in value.items():
                    yield Sample(kind, prefix + key, description, labels | {"cause": cause}, count)
            elif value is not None:
                yield Sample(kind, prefix + key, description, labels, _to_number(value))
            if kind == "gauge" and (value := fields["recent"].get(key)) is not None:
                yield Sample(
                    kind,
                    f"{prefix}recent_{key}",
                    f"{description}, in the latest 1,000 slots",
                    labels,
                    _to_number(value),
                )
    yield Sample("gauge", "warnings", "Warnings that `slotwise status` shows", {}, len(status["warnings"]))
    yield Sample(
        "gauge", "info", "What the cell runs", {key: status[key] for key in ("link", "scenario", "policy")}, 1
    )


def _to_number(value: float | list[str]) -> float:
    """A list of names is exported as its length."""
    return len(value) if isinstance(value, list) else value


def _serve_metrics(cell: str, host: str, port: int, notify: Callable[[Any], None]) -> None:
    from prometheus_client import CollectorRegistry, Metric, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    from prometheus_client.registry import Collector

    class StatusCollector(Collector):
        def collect(self) -> list[Metric]:
            try:
                with Operator(cell) as operator:
                    samples = [*iter_samples(operator.status())]
            except UserError:
                samples = []
            families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
            for sample in (Sample("gauge", "up", "Whether the cell responds", {}, bool(samples)), *samples):
                labels = {"cell": cell} | sample.labels
                if sample.name not in families:
                    family = CounterMetricFamily if sample.kind == "counter" else GaugeMetricFamily
                    families[sample.name] = family(
                        f"slotwise_{sample.name}", sample.description, labels=[*labels]
                    )
                families[sample.name].add_metric([*labels.values()], float(sample.value))
            return [*families.values()]

    registry = CollectorRegistry()
    registry.register(StatusCollector())
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        raise UserError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    notify("listening")
    signal.pause()


@contextmanager
def export_metrics(address: str | None, cell: str) -> Iterator[None]:
    """Serve a local cell's metrics at `[HOST:]PORT`, if `address` is given. The host defaults to loopback."""
    if address is None:
        yield
        return
    match = re.fullmatch(r"(?:\[?(.+?)\]?:)?(\d{1,5})", address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise UserError(f"--prometheus takes PORT or HOST:PORT, not {address!r}")
    child: ChildProcess[None] = ChildProcess(
        "the metrics server",
        lambda notify: _serve_metrics(cell, match[1] or "127.0.0.1", int(match[2]), notify),
    )
    try:
        child.receive_message()
        yield
    finally:
        child.close()
