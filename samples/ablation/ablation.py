"""Train and score the rows of the FPN paper's tables on any dataset. Run it again to resume."""

import argparse
import gc
import json
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study_report import write_report
from study_rows import ROWS, Row

import mrcnn_fpn
from mrcnn_fpn import Config, Dataset, evaluate, load_dataset
from mrcnn_fpn.checkpoints.stored import plain
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.data.loading import load_splits
from mrcnn_fpn.data.one_class import OneClass
from mrcnn_fpn.data.splitting import split_dataset
from mrcnn_fpn.errors import ConfigError, UserError
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.messages import log

# The paper scores 1,000 proposals, and the last weights whatever came before.
_PROTOCOL = {"POST_NMS_ROIS_INFERENCE": 1000, "VALIDATION_STEPS": 0}
_TIMED_IMAGES = 10


class Study:
    """Every row trains for `steps` steps under one set of settings, which `out` remembers."""

    def __init__(
        self, train: Dataset, val: Dataset, out: Path, steps: int, settings: dict[str, Any]
    ) -> None:
        self.train, self.val, self.out, self.steps = train, val, out, steps
        if varied := set(settings) & {name for row in ROWS.values() for name in row.settings}:
            raise ConfigError(f"The rows set {', '.join(sorted(varied))} themselves.")
        data = [train.fingerprint(), val.fingerprint()]
        asked, file = plain({"data": data, "steps": steps, "given": settings}), out / "study.json"
        if not file.exists():
            chosen = Config.from_dataset(train, **_PROTOCOL | settings).explicit()
            _write_json(file, {**asked, "settings": plain(chosen)})
        recorded = json.loads(file.read_text())
        if changed := [name for name, value in asked.items() if recorded[name] != value]:
            raise ConfigError(f"{file} is of a study with other {changed[0]}. Use another --out.")
        self.settings = recorded["settings"]

    def run(self, keys: Sequence[str], seeds: Sequence[int]) -> None:
        """Train and score what is not done yet. The report is rewritten after each row."""
        for seed in seeds:
            for row in (ROWS[key] for key in keys):
                result = self._folder(row, seed) / "result.json"
                if row.system == "SegmentProposer" and not self.train.has_masks:
                    log.warning("Row %s is left out: the labels have no masks.", row.key)
                elif not result.exists():
                    log.info("Row %s (%s), seed %d", row.key, row.label, seed)
                    _write_json(result, self._score(row, seed))
                    gc.collect()
                    write_report(self.out)
        write_report(self.out)

    def _folder(self, row: Row, seed: int) -> Path:
        return self.out / row.key / f"seed{seed}"

    def _own_settings(self, row: Row, seed: int) -> dict[str, Any]:
        if row.proposals_of is None:
            return row.settings
        return {**row.settings, "PROPOSALS": self._trained(ROWS[row.proposals_of], seed)}

    def _trained(self, row: Row, seed: int) -> Path:
        if row.weights_of:
            return self._trained(ROWS[row.weights_of], seed)
        folder = self._folder(row, seed)
        if not (folder / "model.safetensors").exists():
            length = {"STEPS_PER_EPOCH": self.steps * row.length, "SEED": seed}
            config = Config(**self.settings | self._own_settings(row, seed) | length)
            model = getattr(mrcnn_fpn, row.system)(config=config, model_dir=folder)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Nothing to train")
                model.train(self.train, epochs=1)
        return folder / "model.safetensors"

    def _score(self, row: Row, seed: int) -> dict[str, Any]:
        model = mrcnn_fpn.load_model(self._trained(row, seed), **self._own_settings(row, seed))
        figures = dict(evaluate(model, self.val))
        # Evaluation has compiled everything that these images need.
        images = [self.val.load_image(i) for i in self.val.image_ids[:_TIMED_IMAGES]]
        started = time.perf_counter()
        model.detect(images)
        return {**figures, "seconds_per_image": (time.perf_counter() - started) / len(images)}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2))


def _chosen_rows(prefixes: Sequence[str]) -> list[str]:
    for prefix in prefixes:
        if not any(key.startswith(prefix) for key in ROWS):
            raise ConfigError(f"--rows has {prefix!r}, but the rows are {', '.join(ROWS)}.")
    return [key for key in ROWS if key.startswith(tuple(prefixes))]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", help="a folder or file of labelled images")
    parser.add_argument("--val", metavar="DATA", help="default: DATA's own split, or a tenth of it")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2000, help="for each row (default: 2000)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1], help="default: 0 1")
    parser.add_argument(
        "--rows", nargs="+", default=list("12356"), help="tables or rows, such as 1 2c x"
    )
    parser.add_argument("--one-class", action="store_true", help="merge every class into one")
    add_settings(parser)
    args = parser.parse_args(argv)
    try:
        keys, settings = _chosen_rows(args.rows), parse_settings(args)
        if args.steps < 1:
            raise ConfigError(f"--steps must be 1 or more; got {args.steps}.")
        train, val = load_splits(args.data)
        val = load_dataset(args.val) if args.val else val
        if val is None:
            train, val = split_dataset(train)
        if val is None:
            raise ConfigError("DATA has no image to spare for scoring. Give --val.")
        if args.one_class:
            train, val = OneClass(train), OneClass(val)
        Study(train, val, args.out, args.steps, settings).run(keys, args.seeds)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"The results are in {args.out / 'tables.md'} and {args.out / 'ablation.png'}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
