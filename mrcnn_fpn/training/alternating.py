"""Faster R-CNN's four alternating steps, which end in one trunk that both heads share."""

import copy
import time
import warnings
from dataclasses import replace

from mrcnn_fpn.checkpoints.fitting import layer_of
from mrcnn_fpn.checkpoints.stored import StoredModel, write_model
from mrcnn_fpn.config import Config
from mrcnn_fpn.core import Core
from mrcnn_fpn.errors import TrainingError
from mrcnn_fpn.messages import log
from mrcnn_fpn.settings.systems import for_system
from mrcnn_fpn.training import adoption
from mrcnn_fpn.training.folder import RunFolder
from mrcnn_fpn.training.run import Request, Run

# What each step trains: a system, its layers (None: as the user asks), and its share of the time.
_STEPS = (
    ("RPN", None, 0.25, "an RPN"),
    ("FastRCNN", None, 0.45, "a Fast R-CNN on its proposals"),
    ("RPN", "rpn_.*", 0.15, "a new RPN head on that trunk"),
    ("FasterRCNN", "mrcnn_.*", 0.15, "the box head on the new proposals"),
)


def train_alternately(run: Run, core: Core, request: Request) -> None:
    """Give `core` the weights of the last step. Each step is a run of its own, and resumes."""
    core.refresh()
    adoption.check_classes(core, request.train)
    folder = run.folder
    is_foreign = folder and not run.is_ours and not (folder.path / "step1").exists()
    if folder and is_foreign and (folder.model.exists() or folder.checkpoint.exists()):
        raise TrainingError(f"{folder.path} holds another run. Train in another folder.")
    train, val = run.datasets(core, request)
    request = replace(request, train=train, val=val)
    history: list[dict[str, float]] = []

    def step(
        number: int, start: StoredModel | None, after: str = "", rpn: Core | None = None
    ) -> tuple[Core, Run]:
        system, layers, share, what = _STEPS[number - 1]
        log.info("Step %d of 4: %s.", number, what)
        started = request.started if number == 1 else time.monotonic()
        part = _part(core.config, system, start)
        part.proposals = rpn
        own = Run(folder and RunFolder(folder.path / f"step{number}{after}"), origin=run.origin)
        asked = replace(
            request,
            layers=layers or request.layers,
            minutes=request.minutes and request.minutes * share,
            started=started,
        )
        with warnings.catch_warnings():
            if number < len(_STEPS):
                warnings.filterwarnings("ignore", "Nothing to train")
            own.train(part, asked)
        history.extend({"stage": number, **row} for row in own.state.history)
        return part, own

    start = _trained(core) if core.has_weights else None
    first, _ = step(1, start)
    second, progress = step(2, start, rpn=first)
    # If the second step is taken further, the last two must begin again from its new trunk.
    detector, after = _trained(second), f"-from-{progress.state.step}"
    del first, second
    third, _ = step(3, detector, after)
    detector.tensors |= {n: v for n, v in _trained(third).tensors.items() if n.startswith("rpn_")}
    detector.settings["RPN_HEAD_PER_LEVEL"] = third.config.RPN_HEAD_PER_LEVEL
    last, progress = step(4, detector, after)

    core.load(replace(_trained(last), complete=True))
    core.config.ALTERNATING_TRAINING = True
    run.state.history, run.state.epoch, run.is_ours = history, progress.state.epoch, True
    if folder:
        folder.write_history(history)
        write_model(folder.model, core.snapshot(run.state.epoch))


def _part(config: Config, system: str, start: StoredModel | None) -> Core:
    config = copy.copy(config)
    config.ALTERNATING_TRAINING = False
    part = Core(for_system(config, system), system)
    if start:
        part.load(start, fine_tuning=True)
    return part


def _trained(core: Core) -> StoredModel:
    stored, unset = core.snapshot(), set(core.network.unset())
    stored.tensors = {n: v for n, v in stored.tensors.items() if layer_of(n) not in unset}
    return stored
