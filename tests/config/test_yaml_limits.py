import shutil

import pytest

from treeembed import Profile, Store, TreeembedError
from treeembed.clone_detection.baseline import read_baseline
from treeembed.jobs.job_file import read_job
from treeembed.models.config import Model

NESTED_LIST = "[" * 2000 + "]" * 2000


def build_alias_chain(level_count, template):
    levels = (f"a{n + 1}: &a{n + 1} {template.replace('*', f'*a{n}')}" for n in range(level_count))
    return "\n".join(["a0: &a0 {key: value}", *levels])


INVALID_DOCUMENTS = {
    "nested_lists": (f"steps: {NESTED_LIST}", "nested more than 64"),
    "nested_mappings": ("{a: " * 2000 + "}" * 2000, "nested more than 64"),
    "nested_aliases": (build_alias_chain(2000, "[*]"), "nested more than 64"),
    "alias_expansion": (build_alias_chain(20, "[*, *, *, *]"), "aliases expand"),
    "merge_expansion": (build_alias_chain(20, "{<<: [*, *, *, *]}"), "aliases expand"),
    "recursive_alias": ("steps: &steps [*steps]", "inside its own anchor"),
    "invalid_date": ("name: 2027-13-45", "invalid timestamp"),
    "invalid_boolean": ("name: !!bool maybe", "invalid bool"),
}


@pytest.mark.parametrize("name", INVALID_DOCUMENTS)
def test_invalid_job_file_gives_one_message(run_cli, tmp_path, name):
    text, message = INVALID_DOCUMENTS[name]
    (tmp_path / "job.yaml").write_text(text)
    status, _, stderr = run_cli("run", "job.yaml")
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr


def test_aliases_and_merge_keys_are_supported(tmp_path):
    text = "steps:\n- embed: &base {inputs: [a], out: b}\n- index: {<<: *base, out: c}"
    (tmp_path / "job.yaml").write_text(text)
    spec = read_job(tmp_path / "job.yaml").resolved_steps[1].spec
    assert (spec.inputs, spec.out) == (["a"], "c")


def test_deeply_nested_model_config_and_baseline_raise(tmp_path):
    (tmp_path / "model.json").write_text(f'{{"training": {NESTED_LIST}}}')
    shutil.copy(tmp_path / "model.json", tmp_path / "model.safetensors")
    with pytest.raises(TreeembedError, match=r"model\.json is corrupt"):
        Model.load(tmp_path)
    with pytest.raises(TreeembedError, match="is not a baseline"):
        read_baseline(str(tmp_path / "model.json"))


@pytest.mark.parametrize("name", INVALID_DOCUMENTS)
def test_invalid_profile_raises(tmp_path, name):
    text, message = INVALID_DOCUMENTS[name]
    (tmp_path / "profile.yaml").write_text(text)
    with pytest.raises(TreeembedError, match=message):
        Profile.from_file(tmp_path / "profile.yaml")


def test_deeply_nested_manifest_raises(tmp_path):
    (tmp_path / "manifest.json").write_text(NESTED_LIST)
    with pytest.raises(TreeembedError, match="is corrupt"):
        Store(tmp_path)
