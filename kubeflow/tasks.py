"""KFP task functions. Each is copied into the compiled file, so it must be self-contained."""

from kfp.dsl import HTML, Metrics, Output


def run_node_task(
    node_id: str,
    run_id: str,
    config: str,
    retries: int,
    push: bool,
    data_path: str,
    backbone: str,
    finetune: str,
    epochs: str,
    batch_size: str,
    learning_rate: str,
    seed: str,
) -> None:
    from pixelrail.kubeflow.pod import run_task

    run_task("node", locals())


def run_verdict_task(
    run_id: str, config: str, metrics: Output[Metrics], page: Output[HTML]
) -> None:
    from pixelrail.kubeflow.pod import run_task

    run_task("verdict", locals())


def run_report_task(run_id: str, config: str, metrics: Output[Metrics], page: Output[HTML]) -> None:
    from pixelrail.kubeflow.pod import run_task

    run_task("report", locals())
