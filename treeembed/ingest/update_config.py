"""Resolution of an update's options against the manifest of the existing store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from treeembed.common.errors import CorruptStoreError, TreeembedError
from treeembed.config import defaults
from treeembed.config.specs import EmbedSpec, IndexSpec, Profile
from treeembed.ingest.stages import IngestContext
from treeembed.loading.planning import build_read_options
from treeembed.loading.scanning import ScanSettings
from treeembed.models.config import Model, list_shipped_models
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.sources import Source
from treeembed.storage.backend import StorageBackend
from treeembed.store import files
from treeembed.store.manifest import Manifest, StoredSource


@dataclass(frozen=True)
class UpdateConfig:
    """The resolved options of an update.

    Attributes:
        sources: The sources that this run reads.
        source_names: The sources of the next generation, including those that are not read.
        context: The settings, storage and model that the stages use.
        profile: The index profile, or None if the store has no index.
        prunes: Whether stored sources that are not in `sources` are removed.
    """

    sources: Sequence[Source]
    source_names: frozenset[str]
    context: IngestContext
    profile: Profile | None
    prunes: bool


def resolve_update_config(
    spec: EmbedSpec, sources: Sequence[Source], storage: StorageBackend, previous: Manifest | None
) -> UpdateConfig:
    """Complete `spec` with the values in `previous`, and raise `TreeembedError` on a conflict."""
    unit = spec.unit or (previous.unit if previous else None)
    keeps_text = spec.text if spec.text is not None else not previous or previous.text
    stored_sources = previous.sources if previous else {}
    requested_names = {source.name for source in sources}
    omitted_names = [] if spec.prune else sorted(stored_sources.keys() - requested_names)
    _require_unique_source_names(sources, stored_sources, storage)
    options = build_read_options(spec, unit)
    _require_record_options(sources, stored_sources, options)
    if previous and omitted_names and (previous.unit, previous.text) != (unit, keeps_text):
        raise TreeembedError(
            f"changing `unit` or `text` requires every source of {storage.location}, but "
            f'"{omitted_names[0]}" is not among the inputs; add it, or pass `prune=True`'
        )
    source_options = {
        name: _inherit_path_filters(spec, options, stored_sources.get(name))
        for name in requested_names
    }
    settings = ScanSettings(options, keeps_text, source_options=source_options)
    return UpdateConfig(
        sources=sources,
        source_names=frozenset({*requested_names, *omitted_names}),
        context=IngestContext(settings, storage, _resolve_model(spec, previous, storage)),
        profile=_resolve_profile(spec, previous),
        prunes=spec.prune,
    )


def _inherit_path_filters(
    spec: EmbedSpec, options: ReadOptions, stored: StoredSource | None
) -> ReadOptions:
    """Return `options` with the stored value of each path filter that `spec` leaves as None."""
    if stored is None:
        return options
    return replace(
        options,
        exclude=stored.exclude if spec.exclude is None else options.exclude,
        vendored=stored.vendored if spec.include_vendored is None else options.vendored,
    )


def _require_unique_source_names(
    sources: Sequence[Source], stored_sources: Mapping[str, StoredSource], storage: StorageBackend
) -> None:
    """Raise if a source's default name belongs to a stored source with another location."""
    for source in sources:
        stored = stored_sources.get(source.name)
        if stored and stored.location != source.location and not source.is_named:
            raise TreeembedError(
                f'{storage.location} already has a source "{source.name}", from {stored.location}; '
                f"pass {source.name}={source.location} if it has moved, or another NAME= to add it"
            )


def _require_record_options(
    sources: Sequence[Source], stored_sources: Mapping[str, StoredSource], options: ReadOptions
) -> None:
    """Raise if a source's stored record options are omitted, which would drop its records."""
    for source in sources:
        stored = stored_sources.get(source.name)
        if stored and stored.record_options and not options.format_record_options():
            raise TreeembedError(
                f'"{source.name}" was read with {stored.record_options}; pass the same options '
                "again, or set id=id in `columns` to read it with the default columns"
            )


def _resolve_model(spec: EmbedSpec, previous: Manifest | None, storage: StorageBackend) -> Model:
    """Return the model to embed with. A stored model overrides a newer shipped one of its name."""
    if previous is None:
        return Model.load(spec.model or defaults.MODEL)
    stored_model = previous.model
    if spec.upgrade_model:
        if spec.model is None and stored_model.name not in list_shipped_models():
            raise TreeembedError(
                f'"{stored_model.name}" is not a shipped model, '
                "so `upgrade_model=True` requires `model`"
            )
        return Model.load(spec.model or stored_model.name)
    if spec.model and not (spec.model == stored_model.name and spec.model in list_shipped_models()):
        requested_model = Model.load(spec.model)
        if requested_model.hash == stored_model.hash:
            return requested_model
        raise TreeembedError(
            f'{storage.location} was built with the model "{stored_model.name}" '
            f"({stored_model.hash[:8]}); omit `model`, pass `upgrade_model=True` to rebuild the "
            "store, or pass another `out`"
        )
    try:
        return files.read_model(storage, stored_model)
    except CorruptStoreError as error:
        for shipped_model in map(Model.load, list_shipped_models()):
            if shipped_model.hash == stored_model.hash:
                return shipped_model
        raise TreeembedError(
            f"{storage.location}: {error.problem}; "
            "pass that model as `model`, or pass `upgrade_model=True`"
        ) from None


def _resolve_profile(spec: EmbedSpec, previous: Manifest | None) -> Profile | None:
    """Return the index profile. If the store has an index, `embed` updates it too."""
    stored_profile = previous.index.profile if previous and previous.index else None
    if not isinstance(spec, IndexSpec):
        return stored_profile
    requested_profile = (
        Profile.from_file(spec.profile) if isinstance(spec.profile, str) else spec.profile
    )
    profile = requested_profile or stored_profile or Profile()
    return profile.model_copy(update={"memory": spec.memory}) if spec.memory else profile
