"""Renders an evaluation result as a self-contained HTML page."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from sarsynth.core.evaluation.image_metrics import FREQUENCIES
from sarsynth.core.evaluation.results import METRICS, EvaluationSummary

_TEMPLATE_PATH = Path(__file__).with_name("report.html")
_PLOTTED_METRICS = ("ap50", "ap75", "ap50_95")
_VERDICT_COLORS = {"gain": "#1a7f37", "loss": "#cf222e", "no measurable gain": "#57606a"}


def render_report(result: EvaluationSummary) -> str:
    """Return the HTML report of `result`. Plots are inlined, and all text is escaped."""
    template = jinja2.Template(_TEMPLATE_PATH.read_text("utf-8"), autoescape=True)
    return template.render(
        result=result,
        metrics=METRICS,
        gain_plot_url=_encode_data_url(_plot_gains(result)),
        spectrum_plot_url=_encode_data_url(_plot_spectra(result)),
    )


def _plot_gains(result: EvaluationSummary) -> Figure:
    """Plot each arm's gain over the baseline: the mean, its interval, and one dot for each seed."""
    baseline, *arms = result.arms
    figure = Figure(figsize=(10, 1 + 0.4 * len(arms)), layout="constrained")
    panels = figure.subplots(1, len(_PLOTTED_METRICS), sharey=True)
    for axes, metric in zip(panels, _PLOTTED_METRICS, strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        for row, arm in enumerate(arms):
            summary = arm.figures[metric]
            gain = summary.gain
            assert gain is not None
            color = _VERDICT_COLORS[gain.verdict]
            seed_gains = np.subtract(summary.runs, baseline.figures[metric].runs)
            axes.plot(seed_gains, [row + 0.2] * len(seed_gains), ".", color=color, alpha=0.4)
            margin_of_error = gain.high - gain.mean
            axes.errorbar(gain.mean, row, xerr=margin_of_error, fmt="o", color=color, capsize=3)
        axes.set_yticks(range(len(arms)), [arm.name for arm in arms])
        axes.set(xlabel=f"gain in {METRICS[metric]}", ylim=(len(arms) - 0.4, -0.6))
    return figure


def _plot_spectra(result: EvaluationSummary) -> Figure:
    """Plot the speckle power spectrum of each set that has one."""
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    for name, quality in result.quality.items():
        if quality.spectrum:
            axes.plot(FREQUENCIES, quality.spectrum, label=name)
    if axes.lines:
        axes.legend()
    axes.set(xlabel="spatial frequency (cycles per pixel)", ylabel="speckle power (dB)")
    return figure


def _encode_data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
