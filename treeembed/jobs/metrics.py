"""A job's metrics: live counters through Ray's exporter, and final values for Prometheus."""

import logging
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Gauge, generate_latest, pushadd_to_gateway
from prometheus_client.parser import text_string_to_metric_families

from treeembed.common.progress import Counts
from treeembed.common.urls import redact_credentials
from treeembed.execution.ray_session import is_ray_connected
from treeembed.jobs.job_file import Metrics
from treeembed.storage import outputs


class _Family(NamedTuple):
    label_name: str
    description: str


_FAMILIES = {
    "trees": _Family("state", "Trees read, embedded, reused and rejected"),
    "stage_seconds": _Family("stage", "Seconds in each stage, summed over workers"),
    "batch_slots": _Family("state", "Node slots in the encoder's batches: filled, and all"),
}
# The families that have final values, and the labels that are exported even if they are zero.
_REQUIRED_LABELS = {
    "trees": ("read", "embedded", "reused", "rejected"),
    "stage_seconds": ("parse",),
}
_LAST_SUCCESS_METRIC = "treeembed_last_success_timestamp_seconds"
_PUSH_TIMEOUT_SECONDS = 10
_logger = logging.getLogger(__name__)


class MetricsRecorder:
    def __init__(self, job_name: str) -> None:
        self.stale_source_count = 0
        self._job_name = job_name
        self._start_time = time.time()
        self._counts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._live_counters: dict[str, Any] = {}

    def add_counts(self, counts: Counts) -> None:
        for (family, label), amount in counts.items():
            self._counts[family, label] += amount
            if amount > 0 and is_ray_connected():
                self._get_live_counter(family).inc(amount, {_FAMILIES[family].label_name: label})

    def _get_live_counter(self, family: str) -> Any:
        from ray.util.metrics import Counter

        if family not in self._live_counters:
            label_name, description = _FAMILIES[family]
            counter = Counter(f"treeembed_{family}", description, ("job_name", label_name))
            self._live_counters[family] = counter.set_default_tags({"job_name": self._job_name})
        return self._live_counters[family]

    def publish_metrics(self, targets: Metrics, exit_status: int, has_completed: bool) -> None:
        """Send the final values to `targets`. A failure to send them is only a warning.

        Unless the job `has_completed`, the time of the last success is left unchanged.
        """
        success_time = time.time() if has_completed else None
        for target, send_metrics in (
            (targets.file, self._write_file),
            (targets.pushgateway, self._push_to_gateway),
        ):
            try:
                if target:
                    send_metrics(target, exit_status, success_time)
            except (OSError, ValueError) as error:
                message = f"cannot send the metrics to {target}: {error}"
                _logger.warning("%s", redact_credentials(message))

    def _write_file(self, path: str, exit_status: int, success_time: float | None) -> None:
        if success_time is None and Path(path).exists():
            for family in text_string_to_metric_families(Path(path).read_text()):
                if family.name == _LAST_SUCCESS_METRIC:
                    success_time = family.samples[0].value
        outputs.write_output(path, generate_latest(self._build_registry(exit_status, success_time)))

    def _push_to_gateway(self, url: str, exit_status: int, success_time: float | None) -> None:
        pushadd_to_gateway(
            url,
            "treeembed",
            self._build_registry(exit_status, success_time),
            {"job_name": self._job_name},
            timeout=_PUSH_TIMEOUT_SECONDS,
        )

    def _build_registry(self, exit_status: int, success_time: float | None) -> CollectorRegistry:
        registry, counts = CollectorRegistry(), self._counts

        def create_gauge(name: str, description: str, *label_names: str) -> Gauge:
            return Gauge(name, description, ["job_name", *label_names], registry=registry)

        def set_gauge(name: str, description: str, value: float) -> None:
            create_gauge(name, description).labels(self._job_name).set(value)

        for family, required_labels in _REQUIRED_LABELS.items():
            label_name, description = _FAMILIES[family]
            gauge = create_gauge(
                f"treeembed_{family}", f"{description}, in the latest run", label_name
            )
            for label in {*required_labels, *(key[1] for key in counts if key[0] == family)}:
                gauge.labels(self._job_name, label).set(counts.get((family, label), 0))
        set_gauge(
            "treeembed_batch_fill_ratio",
            "The fraction of batch slots that held nodes",
            counts["batch_slots", "filled"] / (counts["batch_slots", "all"] or float("nan")),
        )
        set_gauge(
            "treeembed_exit_status",
            "0 success, 1 failed check or stale source, 2 error",
            exit_status,
        )
        set_gauge(
            "treeembed_stale_sources", "Sources that could not be read", self.stale_source_count
        )
        set_gauge(
            "treeembed_duration_seconds",
            "The latest run's duration",
            time.time() - self._start_time,
        )
        if success_time:
            set_gauge(_LAST_SUCCESS_METRIC, "When all steps last completed", success_time)
        return registry
