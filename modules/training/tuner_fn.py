"""The entry point of TFX's Tuner: KerasTuner trials of the training loop, scored on `eval`."""

from typing import Any, NamedTuple

import keras_tuner
import tensorflow as tf

from pixelrail.modules.training.job import TrainingJob
from pixelrail.modules.training.session import TrainingSession
from pixelrail.runtime import progress
from pixelrail.schema.errors import UsageError

# Each setting is searched from default / factor to default * factor.
SEARCH_RANGE_FACTORS = {"learning_rate": 8, "weight_decay": 10, "finetune_learning_rate": 5}
SMOOTHING_CHOICES = [0.0, 0.05, 0.1, 0.2]
LOSS_TIE_BREAK = 1e-6


class TunerFnResult(NamedTuple):
    tuner: keras_tuner.Tuner
    fit_kwargs: dict[str, Any]


class DefaultsFirstOracle(keras_tuner.oracles.RandomSearchOracle):
    """Tries the defaults first, so that tuning never scores below them on `eval`."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if self.trials:
            return super().populate_space(trial_id)
        return {"status": "RUNNING", "values": dict(self.hyperparameters.values)}


class LoopTuner(keras_tuner.Tuner):
    def run_trial(self, trial: Any, session: TrainingSession, **_: Any) -> float:
        try:
            best_epoch = session.fit(trial.hyperparameters.values).best_epoch
        except UsageError:
            if len(self.oracle.trials) == 1:
                raise
            return -1.0  # this learning rate made the loss diverge
        assert best_epoch  # a session rejects tune.trials for a task without epochs
        score, tie_break = best_epoch.rank
        progress.log_message(f"Trial {len(self.oracle.trials)}: {score:.3f} on eval")
        return score + LOSS_TIE_BREAK * tie_break

    def _try_run_and_update_trial(self, trial: Any, **arguments: Any) -> None:
        """Propagate errors such as a full disk, which KerasTuner would print and ignore."""
        self._run_and_update_trial(trial, **arguments)
        trial.status = "COMPLETED"


def tuner_fn(fn_args: Any) -> TunerFnResult:
    job = TrainingJob.model_validate(fn_args.custom_config)
    session = TrainingSession(job, tf.distribute.get_strategy())
    oracle = DefaultsFirstOracle(
        objective=keras_tuner.Objective("score", "max"),
        max_trials=job.config.tune.trials,
        seed=job.config.train.seed + 1,  # KerasTuner takes 0 for no seed
        hyperparameters=_build_search_space(session),
    )
    tuner = LoopTuner(oracle, directory=fn_args.working_dir, overwrite=True)
    return TunerFnResult(tuner, {"session": session, "verbose": 0})


def _build_search_space(session: TrainingSession) -> keras_tuner.HyperParameters:
    """Return the search space of the settings that are `auto` in the config."""
    defaults, space = session.get_hyperparameters({}), keras_tuner.HyperParameters()
    auto_settings = {name for name, value in session.config.train if value == "auto"}
    if not session.config.model.finetune:
        auto_settings.discard("finetune_learning_rate")
    for name, factor in SEARCH_RANGE_FACTORS.items():
        if name in auto_settings and (default := getattr(defaults, name)):
            space.Float(name, default / factor, default * factor, sampling="log", default=default)
    if "label_smoothing" in auto_settings:
        space.Choice("label_smoothing", SMOOTHING_CHOICES, default=defaults.label_smoothing)
    if not space.space:
        raise UsageError("tune.trials: empty search space. Set train.learning_rate to `auto`.")
    return space
