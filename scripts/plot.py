#!/usr/bin/env python3
"""Draw docs/quality.svg and docs/roof.svg from the tables beside them. Needs matplotlib."""

import csv
from itertools import groupby
from operator import itemgetter
from typing import Any

import matplotlib.pyplot as plt
from programs import ROOT

Table = list[dict[str, str]]


def draw_quality(axes: Any, table: Table) -> None:
    for model, rows in groupby(table, itemgetter("model")):
        points = [(float(row["bytes_percent"]), float(row["loss_percent"]), row["max_loss"]) for row in rows]
        axes.plot([point[0] for point in points], [point[1] for point in points], marker="o", label=model)
        for share, loss, asked in points:
            axes.annotate(f"{asked}%", (share, loss), xytext=(6, 3), textcoords="offset points", fontsize=8)
    axes.set(xlim=(0, 100), xlabel="Feed-forward bytes for each token, % of dense", ylabel="Growth in perplexity, %")
    axes.grid(alpha=0.3)
    axes.legend(title="Labels give --max-loss", loc="upper center")


def draw_roof(axes: Any, table: Table) -> None:
    for place, program in enumerate(("powerinferd", "ik_llama.cpp", "llama.cpp")):
        rates = {
            i + (place - 1) * 0.27: float(row[program]) * float(row["gb"])
            for i, row in enumerate(table)
            if row[program]
        }
        axes.bar(list(rates), list(rates.values()), 0.27, label=program)
    roofs, lows, highs = ([float(row[key]) for row in table] for key in ("roof", "roof_low", "roof_high"))
    spread = [
        [roof - low for roof, low in zip(roofs, lows, strict=True)],
        [high - roof for roof, high in zip(roofs, highs, strict=True)],
    ]
    axes.errorbar(range(len(table)), roofs, spread, fmt="_", markersize=36, color="black", linewidth=0.7, label="roof")
    axes.set_xticks(range(len(table)), [row["model"].replace(" ", "\n", 1) for row in table], fontsize=8)
    axes.set(ylim=(0, 78), ylabel="Read while decoding, GB/s")
    axes.legend(ncols=4, loc="upper center", markerscale=0.5)


def main() -> None:
    for name, draw in (("quality", draw_quality), ("roof", draw_roof)):
        plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name})
        figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
        with (ROOT / f"docs/{name}.csv").open(encoding="utf-8", newline="") as file:
            draw(axes, list(csv.DictReader(file)))
        figure.savefig(ROOT / f"docs/{name}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
