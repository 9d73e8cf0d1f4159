import subprocess
import sys

from treeembed.reports.templating import render_page


def test_render_page_escapes_markup_and_control_characters():
    actual = render_page("gallery_page", figures=[("<svg></svg>", "<b>&\x1b\u202e\udc80")])
    assert r"<svg></svg><figcaption>&lt;b&gt;&amp;\x1b\u202e\udc80</figcaption>" in actual


def test_render_page_without_script_forbids_scripts_and_requests():
    actual = render_page("gallery_page", figures=[])
    assert "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\"" in actual
    assert "<script" not in actual


def test_report_modules_do_not_import_jinja2():
    code = (
        "import sys, treeembed.reports.clone_page, treeembed.reports.step_output;"
        "print('jinja2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
