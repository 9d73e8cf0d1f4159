import pytest

PASSWORDS = ["SECRET", "SECRET@SECRET", "SECRET SECRET", "123/SECRET", "SECRET'\\SECRET"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize(
    "template",
    [
        "{url}",
        "info store {url}",
        "info store --unknown={url}",
        "info store --verify={url}",
        "index a --out b --engine {url}",
        "index a --out b --e={url}",
        "search store query -k {url}",
        "search store query -k{url}",
        "geometry {url}",
        "geometry fit a --layer={url}",
        "run {url}",
        "submit {url} --address http://127.0.0.1:9",
        "status job --address ray+{url}",
        "status job --address=ray+{url}",
    ],
)
def test_error_message_has_no_password(run_cli, template, password):
    url = f"http://user:{password}@127.0.0.1:9/repository"
    status, stdout, stderr = run_cli(*(word.format(url=url) for word in template.split()))
    assert (status, stdout) == (2, "")
    assert "127.0.0.1:9/repository" in stderr
    assert "SECRET" not in stderr
