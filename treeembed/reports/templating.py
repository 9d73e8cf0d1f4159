"""Renders the HTML templates in `templates/` with Jinja2.

Every interpolated value is HTML-escaped, and its control characters are replaced with escape
sequences. Only Matplotlib's SVG and this package's CSS and JavaScript are marked `safe`.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from treeembed.common.formatting import escape_control_characters, format_count, format_similarity

if TYPE_CHECKING:
    from jinja2 import Environment


def render_page(page_name: str, *, has_script: bool = False, **context: object) -> str:
    """Render the template `{page_name}.html`, with `{page_name}.css` inlined.

    Args:
        page_name: The common stem of the page's files in `templates/`.
        has_script: Whether to inline `{page_name}.js` too. The page's content security policy
            allows no other script, and no network request.
        **context: The template's variables.
    """
    script = _read_template_file(f"{page_name}.js") if has_script else ""
    template = _create_environment().get_template(f"{page_name}.html")
    return template.render(
        context,
        stylesheet=_read_template_file(f"{page_name}.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def extract_svg_element(document: bytes) -> str:
    """Return the root element of an SVG `document`, without the XML prolog."""
    text = document.decode()
    return text[text.index("<svg") :]


@cache
def _create_environment() -> "Environment":
    # Imported here so that writing a figure alone does not load Jinja2.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template_file),
        autoescape=True,
        finalize=_sanitize_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"format_count": format_count, "format_similarity": format_similarity}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _read_template_file(file_name: str) -> str:
    return files("treeembed.reports").joinpath("templates", file_name).read_text("utf-8")


def _sanitize_value(value: object) -> object:
    """Escape the control characters of a string `value`, unless it is already markup."""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return escape_control_characters(value)
    return value
