"""Names that the storage backends reserve in a store or another output directory."""

MANIFEST_FILE = "manifest.json"
MARKER_FILE = ".treeembed"
STAGING_DIRECTORY = "staging"
