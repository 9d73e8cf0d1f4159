"""The shipped configuration, each file against its schema or linter."""

import json
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.conftest import PROJECT, find_tool
from treeembed.jobs.job_file import read_job

CLUSTER = PROJECT / "cluster"
*RESOURCES, RAY_JOB = yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_bytes())
CRON_JOB = yaml.safe_load((CLUSTER / "schedules/cronjob.yaml").read_bytes())


def test_ray_accepts_the_autoscaling_cluster_with_token_authentication():
    from ray.autoscaler._private.util import fillout_defaults, validate_config

    config = yaml.safe_load((PROJECT / "ray_config.yaml").read_bytes())
    validate_config(fillout_defaults(config))
    assert (
        config["auth_mode"] == RAY_JOB["spec"]["rayClusterSpec"]["authOptions"]["mode"] == "token"
    )
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_kubernetes_accepts_the_resources_and_the_ray_jobs_pods(tmp_path):
    cluster = RAY_JOB["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}} | group["template"]
        for group in groups
    ]
    for resource in (*RESOURCES, CRON_JOB, *pods):
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), True)
    (tmp_path / "job.yaml").write_text(RESOURCES[1]["data"]["nightly.yaml"])
    assert len(read_job(tmp_path / "job.yaml").steps) == 2


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        ("systemd-analyze", ["verify", "schedules/treeembed-nightly.timer"]),
        ("systemd-analyze", ["verify", "schedules/treeembed-nightly.service"]),
        ("dockerfile-utils", ["lint", "Dockerfile"]),
    ],
)
def test_file_passes_its_linter(program, arguments, tmp_path):
    shutil.copytree(CLUSTER, tmp_path, dirs_exist_ok=True)
    result = subprocess.run(
        [find_tool(program), *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, "treeembed-nightly" in result.stderr) == (0, False), result


def test_grafana_model_round_trips_every_panel_and_query():
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins
    from grafana_foundation_sdk.models.dashboard import Dashboard

    register_default_plugins()
    expected = json.loads((CLUSTER / "grafana-dashboard.json").read_bytes())
    actual = json.loads(JSONEncoder().encode(Dashboard.from_json(expected)))
    for panel, actual_panel in zip(expected["panels"], actual["panels"], strict=True):
        assert panel.keys() <= actual_panel.keys()
        assert panel["targets"][0].items() <= actual_panel["targets"][0].items()
