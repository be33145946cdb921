"""What `test` finds, as a table and as JSON."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from polymorph.apps.outputs import Output
from polymorph.apps.tables import Table

# Each metric's label, and how it prints.
CRITERIA = {
    "distance": ("{distance} ↓", "{:.2f}"),
    "kid": ("KID ↓", "{:.4f}"),
    "accuracy": ("Accuracy ↑", "{:.1%}"),
    "classifier_accuracy": ("  of held-out reals", "{:.1%}"),
    "precision": ("Precision ↑", "{:.2f}"),
    "recall": ("Recall ↑", "{:.2f}"),
    "coverage": ("Coverage ↑", "{:.2f}"),
    "spread": ("Spread (1 = real)", "{:.2f}"),
    "variety": ("Variety (1 = real)", "{:.2f}"),
    "novelty": ("Novelty (1 = held-out)", "{:.2f}"),
    "copied": ("Copies ↓", "{:.1%}"),
    "twin_rate": ("Twin is nearest of 100 ↑", "{:.1%}"),
    "colour_agreement": ("Colour agreement ↑", "{:.2f}"),
    "outline_iou": ("Outline IoU, morphed ↑", "{:.2f}"),
    "outline_iou_unmoved": ("  unmoved", "{:.2f}"),
    "part_miou": ("Part mIoU, morphed ↑", "{:.2f}"),
    "part_miou_unmoved": ("  unmoved", "{:.2f}"),
    "segmenter_miou": ("  of held-out reals", "{:.2f}"),
    "pose_error": ("Pose error, degrees ↓", "{:.1f}"),
    "regressor_error": ("  of held-out reals", "{:.1f}"),
    "translation_distance": ("Translations: {distance} ↓", "{:.2f}"),
    "translation_kid": ("Translations: KID ↓", "{:.4f}"),
    "translation_accuracy": ("Translations: accuracy ↑", "{:.1%}"),
    "reconstruction_lpips": ("Inversions: LPIPS ↓", "{:.3f}"),
    "content_kept": ("Conditioning kept ↑", "{:.2f}"),
    "content_chance": ("  of another content", "{:.2f}"),
    "outline_kept": ("Outline IoU with content", "{:.2f}"),
    "outline_chance": ("  with another content", "{:.2f}"),
    "outline_of_style": ("  with the reference", "{:.2f}"),
    "style_followed": ("Colour follows reference ↑", "{:.2f}"),
    "style_nearest": ("Reference is nearest ↑", "{:.1%}"),
}


@dataclass
class Report:
    protocol: dict[str, Any]
    domains: dict[str, dict[str, float]]
    pairs: dict[str, dict[str, float]] = field(default_factory=dict)  # Sensorium's, as "a → b".
    findings: list[str] = field(default_factory=list)
    model_hash: str = ""
    picture: Image.Image | None = None  # Samples beside their nearest training images.

    def table(self, columns: dict[str, dict[str, float]] | None = None) -> Table:
        """The layout of the paper's Tables 1 and 2: a column for each domain."""
        columns = columns or self.domains
        rows = [
            [label.format(**self.protocol), *(shown(name, c.get(name)) for c in columns.values())]
            for name, (label, _) in CRITERIA.items()
            if any(name in column for column in columns.values())
        ]
        return Table(["Criterion", *columns], rows)

    def __str__(self) -> str:
        protocol = self.protocol
        counts = ", ".join(f"{count:,}" for count in protocol["real_counts"].values())
        method = (
            f"{'At least ' * bool(self.pairs)}{protocol['samples']:,} samples against "
            f"{counts} real {protocol['reference']} "
            f"images, in {protocol['features']} features at {protocol['feature_size']} px."
        )
        tables = [self.table(), *([self.table(self.pairs)] if self.pairs else [])]
        return "\n\n".join(
            [*(table.text() for table in tables), "\n".join([method, *self.findings])]
        )

    def save(self, path: Path) -> None:
        """Write JSON, where a figure that could not be measured is null."""
        record = asdict(replace(self, picture=None))
        del record["picture"]
        for scores in (*record["domains"].values(), *record["pairs"].values()):
            scores.update(
                {name: None for name, value in scores.items() if not math.isfinite(value)}
            )
        Output("test").text(path, json.dumps(record, indent=1, ensure_ascii=False) + "\n")

    def save_picture(self, path: Path) -> None:
        if self.picture is not None:
            Output("test").sheet(path, self.picture)

    @staticmethod
    def read(path: Path) -> "Report":
        report = Report(**json.loads(path.read_bytes()))
        for scores in (*report.domains.values(), *report.pairs.values()):
            scores.update({name: math.nan for name, value in scores.items() if value is None})
        return report


def shown(metric: str, value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else CRITERIA[metric][1].format(value)
