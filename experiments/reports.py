"""Renders the results of the trials as Markdown tables and PNG figures.

`rows` maps a row's label to the list of its trials' results.
"""

import numpy as np
from matplotlib.figure import Figure

from experiments.clones import CUTOFFS
from experiments.corpora import MAP_TITLES
from experiments.sentences import MAX_TREE_SIZES
from experiments.uniform import compute_correlation
from treeembed.reports.legend import create_palette

_PREDICTION_COLUMNS = ["position", "parent", "class", "rule_position", "rule_parent"]
_TABLE_COLUMNS = {
    "table2": ["ms a pair", "given vectors"],
    "table3": ["TED", "Jaccard"],
    "table4": _PREDICTION_COLUMNS,
    "table4-all-trees": _PREDICTION_COLUMNS,
    "table6": ["class", "class, 10 nodes or more"],
    "figure6": ["Hit@1", "Hit@5", "Hit@10", "Precision@10", "MAP@5", "MAP@50"],
    "table7": ["trees", "TED", "Ours", "divergence", "length alone"],
    "sweep-k": ["distance", "divergence"],
    "sweep-s": ["distance", "spread", "divergence"],
    "sweep-h-alpha": ["position", "parent", "class", "score"],
    "search": ["TED", "position", "parent"],
}
_DEFAULT_FIGURE_INCHES = (13, 3.8)
_FIGURE_INCHES = {"figure3": (7.5, 5), "figure4": (13, 5), "figure5": (7, 4.2), "figure11": (13, 5)}


def render_report(name, results, output_directory):
    """Return the Markdown of the experiment `name`, and write its figure if it has one.

    `results` maps each of the experiment's units to the results of its trials.
    """
    rows = {", ".join(unit.arguments): trials for unit, trials in results.items() if trials}
    if name == "table5":
        return _format_parser_table(rows)
    if name in ("table7", "sweep-s"):
        rows = {
            label: [trial["rows"][label] for trial in trials]
            for trials in rows.values()
            for label in trials[0]["rows"]
        }
    if name not in _TABLE_COLUMNS and len(rows) < len(results):
        return "This figure requires at least one completed trial of each of its models.\n"
    if name in _PLOT_FUNCTIONS and rows:
        figure = Figure(_FIGURE_INCHES.get(name, _DEFAULT_FIGURE_INCHES), layout="constrained")
        _PLOT_FUNCTIONS[name](figure, rows)
        figure.savefig(output_directory / f"{name}.png", dpi=90)
    if name in _TABLE_COLUMNS:
        return _format_table(rows, _TABLE_COLUMNS[name])
    return f"![{name}]({name}.png)\n"


def _format_cell(values):
    """Format the mean of `values`, with the standard deviation if there are several floats."""
    values = [value for value in values if value is not None]
    if not values:
        return ""
    mean = np.mean(values)
    if all(isinstance(value, int) for value in values):
        return f"{round(mean):,}"
    decimals = max(3, 1 - int(np.floor(np.log10(abs(mean) or 1))))
    deviation = f" ± {np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else ""
    return f"{mean:.{decimals}f}{deviation}"


def _format_table(rows, columns):
    lines = [["", *columns, "trials"], ["---"] * (len(columns) + 2)]
    for label, trials in rows.items():
        cells = (_format_cell([trial.get(column) for trial in trials]) for column in columns)
        lines.append([label, *cells, str(len(trials))])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_parser_table(trials_by_system):
    """Format table 5: a row for each metric, with its correlation with the parsers' UAS."""
    rows = {}
    for system_results in zip(*trials_by_system.values(), strict=False):
        accuracies = [result["UAS"] for result in system_results]
        for metric in system_results[0]:
            values = [result[metric] for result in system_results]
            row = dict(zip(trials_by_system, values, strict=True))
            row["with UAS"] = compute_correlation(values, accuracies)
            rows.setdefault(metric, []).append(row)
    return _format_table(rows, [*trials_by_system, "with UAS"])


def _plot_maps(figure, rows):
    panels = figure.subplots(1, len(rows), squeeze=False)[0]
    for axes, (title, trials) in zip(panels, rows.items(), strict=True):
        positions_by_set = {}
        for set_name, x, y in trials[0]["points"]:
            positions_by_set.setdefault(set_name, []).append((x, y))
        colors = create_palette(len(positions_by_set))
        for set_name, color in zip(positions_by_set, colors, strict=False):
            positions = np.array(positions_by_set[set_name])
            axes.scatter(*positions.T, s=5, color=color, alpha=0.6, linewidths=0)
            axes.scatter(
                *positions.mean(0),
                s=110,
                color=color,
                marker="X",
                edgecolors="black",
                label=set_name,
                zorder=3,
            )
        axes.set(title=title, xticks=[], yticks=[])
        if positions_by_set:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, markerscale=0.7)


def _plot_correlation_and_walks(figure, rows):
    scatter_axes, *walk_panels = figure.subplots(1, 3)
    uniform_result = next(iter(rows.values()))[0]
    scatter_axes.scatter(*uniform_result["scatter"], s=6, alpha=0.6)
    title = f"uniform pairs, r = {uniform_result['Jaccard']:.2f}"
    scatter_axes.set(xlabel="Jaccard distance", ylabel="embedding distance", title=title)
    origins = ("uniform trees", "English")
    for axes, trials, origin in zip(walk_panels, rows.values(), origins, strict=True):
        embedding_means, jaccard_means = np.array(trials[0]["walks"]["mean"])
        embedding_deviations, _ = np.array(trials[0]["walks"]["spread"])
        edit_counts = np.arange(len(embedding_means))
        lines = axes.plot(edit_counts, embedding_means, label="embedding")
        axes.fill_between(
            edit_counts,
            (embedding_means - embedding_deviations).clip(0),
            embedding_means + embedding_deviations,
            alpha=0.2,
        )
        axes.set(xlabel="leaf edits", ylabel="embedding distance", title=f"walks from {origin}")
        jaccard_axes = axes.twinx()
        lines += jaccard_axes.plot(edit_counts, jaccard_means, "--", color="C1", label="Jaccard")
        jaccard_axes.set(ylabel="Jaccard distance", ylim=(0, 1))
        axes.legend(handles=lines, loc="upper left")


def _plot_diameters(figure, rows):
    axes = figure.subplots()
    (trials,) = rows.values()
    for set_name in trials[0]["diameters"]:
        curves = np.array([trial["diameters"][set_name] for trial in trials])
        axes.errorbar(MAX_TREE_SIZES, curves.mean(0), curves.std(0), marker=".", label=set_name)
    axes.set(xlabel="largest tree, in nodes", ylabel="diameter")
    axes.legend()


def _plot_retrieval_metrics(figure, rows):
    for axes, metric in zip(figure.subplots(1, 3), ("Hit", "Precision", "MAP"), strict=True):
        for label, trials in rows.items():
            means = [np.mean([trial[f"{metric}@{k}"] for trial in trials]) for k in CUTOFFS]
            axes.plot(CUTOFFS, means, marker=".", label=label)
        axes.set(xscale="log", xlabel="k", title=f"{metric}@k")
        axes.set_xticks(CUTOFFS, map(str, CUTOFFS))
    axes.legend()


_PLOT_FUNCTIONS = {
    "figure2": _plot_correlation_and_walks,
    "figure5": _plot_diameters,
    "figure6": _plot_retrieval_metrics,
    **dict.fromkeys(MAP_TITLES, _plot_maps),
}
