"""Reader for the CSV table that assigns a display label and a family to each tree set."""

import csv
import io
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from treeembed.common.errors import TreeembedError
from treeembed.common.urls import expand_path

_logger = logging.getLogger(__name__)


class SetLabel(NamedTuple):
    label: str
    family: str


class SetMetadata(NamedTuple):
    path: str
    rows: dict[str, SetLabel]

    def select_labels(self, names: Sequence[str]) -> dict[str, SetLabel]:
        missing_names = [name for name in names if name not in self.rows]
        if len(missing_names) == len(names):
            raise TreeembedError(f'{self.path} names none of the sets, such as "{names[0]}"')
        if missing_names:
            _logger.warning(
                '%s lacks %d of the sets, such as "%s"',
                self.path,
                len(missing_names),
                missing_names[0],
            )
        return {name: self.rows[name] for name in names if name in self.rows}


def read_metadata(path: str) -> SetMetadata:
    """Read a table that is delimited by commas, semicolons or tabs.

    The header must contain `name`, and at least one of `label` and `family`.
    """
    try:
        text = expand_path(path).read_text("utf-8-sig").lstrip()
        separator = re.search("[\t;,]|$", text)[0] or ","  # type: ignore[index]
        header, *rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    except OSError as error:
        raise TreeembedError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TreeembedError(f"{path} is not UTF-8; save it as CSV in UTF-8") from None
    except (csv.Error, ValueError):
        header = []
        rows = []
    columns = [column.strip().lower() for column in header]
    if "name" not in columns or not {"label", "family"} & set(columns):
        raise TreeembedError(f"{path} needs a first line with name, and label or family")
    labels_by_name: dict[str, SetLabel] = {}
    for row in rows:
        if any(cell.strip() for cell in row[len(columns) :]):
            raise TreeembedError(
                f'{path}: the row of "{row[0]}" has more cells than the first line'
            )
        cells = dict(zip(columns, map(str.strip, row), strict=False))
        name = cells.get("name", "")
        set_label = SetLabel(cells.get("label") or name, cells.get("family", ""))
        if name and labels_by_name.setdefault(name, set_label) != set_label:
            raise TreeembedError(f'{path} describes "{name}" twice')
    return SetMetadata(path, labels_by_name)
