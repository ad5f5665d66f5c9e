"""Model cards, generated from the manifest."""

from pathlib import Path

from cskeras.io.atomic import atomic_write
from cskeras.io.text import escape_markdown, format_markdown_table
from cskeras.types import Config
from cskeras.zoo.manifest import Manifest

FILE_NAME = "README.md"


def write_card(directory: Path, manifest: Manifest) -> None:
    """Write the model card of the preset in `directory`."""
    with atomic_write(directory / FILE_NAME) as temporary_path:
        temporary_path.write_text(render(directory.name, manifest), "utf-8")


def render(name: str, manifest: Manifest) -> str:
    """Return the card as Markdown: the architecture, scores, total training, recipe and data."""
    arguments = ", ".join(f"{key}={value!r}" for key, value in manifest.config.items())
    parts = [
        f"# {escape_markdown(name)}",
        escape_markdown(f"{manifest.architecture}({arguments}): {manifest.parameters:,} weights."),
    ]
    if manifest.scores:
        rows = [
            [test_set, f"{s['psnr']:.2f}", f"{s['ssim']:.4f}", f"{s['ratio']:.2%}", s["colour"]]
            for test_set, s in manifest.scores.items()
        ]
        parts += [
            "## Scores",
            "Default settings and each measurement taken once, unless the row says otherwise.",
            format_markdown_table(["Set", "PSNR (dB)", "SSIM", "True ratio", "Color as"], rows),
        ]
    if runs := manifest.training:
        parts += [
            "## Training",
            "\n".join(f"- {escape_markdown(line)}" for line in _summarize_training(runs)),
            "## Data",
            *dict.fromkeys(escape_markdown(run["data"]) for run in runs),
        ]
    return "\n\n".join(parts) + "\n"


def _summarize_training(runs: list[Config]) -> list[str]:
    recipes = [run["recipe"] for run in runs]
    pixel_counts = [
        run["steps"] * recipe["batch_size"] * recipe["cropping"]["size"] ** 2
        for run, recipe in zip(runs, recipes, strict=True)
    ]
    recipe = recipes[pixel_counts.index(max(pixel_counts))]
    size = recipe["cropping"]["size"]
    lines = [
        f"Total: {sum(run['steps'] for run in runs):,} steps, {sum(pixel_counts) / 1e6:,.0f} "
        f"megapixels, {sum(run['minutes'] for run in runs) / 60:.2f} hours of wall time.",
        f"Hardware: {'; '.join(dict.fromkeys(run['hardware'] for run in runs))}.",
        f"Recipe{f' of the largest of {len(runs)} runs' * (len(runs) > 1)}: {recipe['optimizer']} "
        f"at a learning rate of {recipe['learning_rate']:g}, {recipe['schedule']} schedule, "
        f"{recipe['loss']} loss, batches of {recipe['batch_size']} crops of {size}×{size}. "
        "preset.json has the full record.",
    ]
    if ratios := sorted({ratio for each in recipes for ratio in each.get("ratios", ())}):
        percentages = ", ".join(f"{100 * ratio:g}%" for ratio in ratios)
        lines.append(f"The total includes training of the trunk at the ratios {percentages}.")
    if teachers := dict.fromkeys(each["teacher"] for each in recipes if each.get("teacher")):
        lines.append(f"Distilled in part from {', '.join(teachers)}.")
    if "validation_psnr" in runs[-1]:
        lines.append(f"Validation PSNR: {runs[-1]['validation_psnr']:.2f} dB.")
    return lines
