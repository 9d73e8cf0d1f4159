"""The column `is_test`: the reader's mark, combined with the conventions for paths and names."""

import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import BoolArray
from treeembed.readers.languages import LANGUAGE_NAMES
from treeembed.store.chunk_table import is_record_file

_TEST_PATH_PATTERN = (
    r"(?i:(^|/)(_*tests?_*|specs?|testing|[^/]*[._-]tests?)/|(^|/)test[_-]"
    r"|[_.-]((unit)?tests?|spec)\.[^/]+$|(^|/)(conftest\.py|tests\.py|tests?\.rs)$|\.bats$)"
    r"|(Tests?|Spec)\.[^/]+$|[a-zI]Tests?/"
)
# A function called just `test` is usually a predicate.
_TEST_NAME_PATTERN = r"(^|\.)((test|Test|TEST)s?[^a-z]|(Test|TEST)s?$)"
_TEST_SOURCE_NAMES = ["test", "tests", "spec", "__tests__"]


def mark_tests_by_name(table: pa.Table) -> BoolArray:
    """Return a mask of the rows whose `source`, `path` or `qualified_name` indicates a test.

    The location of a file of records is ignored, because `test` there names a split of a data set.
    """
    paths = table["path"].combine_chunks().dictionary_encode()
    is_record = pa.array(map(is_record_file, paths.dictionary.to_pylist()), pa.bool_())
    is_test_path = pc.match_substring_regex(paths.dictionary, _TEST_PATH_PATTERN)
    is_test_source = pc.is_in(table["source"], pa.array(_TEST_SOURCE_NAMES))
    is_test_location = pc.or_(is_test_path.take(paths.indices), is_test_source)
    is_test_location = pc.and_not(is_test_location, is_record.take(paths.indices))
    is_test_name = pc.match_substring_regex(table["qualified_name"], _TEST_NAME_PATTERN)
    return pc.or_(is_test_name, is_test_location).to_numpy()


def mark_tests(table: pa.Table) -> BoolArray:
    """Return a mask of the rows of code that are tests by `is_test` or by `mark_tests_by_name`.

    `is_test` is null in a format 1 shard.
    """
    is_code = pc.is_in(table["language"], pa.array(LANGUAGE_NAMES)).to_numpy()
    is_marked = table["is_test"].fill_null(False).to_numpy()
    return is_marked | (is_code & mark_tests_by_name(table)) if is_code.any() else is_marked
