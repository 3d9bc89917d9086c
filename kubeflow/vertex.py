"""Adapt a config to Vertex AI Pipelines, which rejects a Kubernetes platform spec."""

from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError

KUBERNETES_KEYS = ("pvc", "secret_env", "service_account", "image_pull_secrets")


def adapt_config(config: Config) -> Config:
    """Return `config` without the default volume. Raise `UsageError` if it needs Kubernetes."""
    cluster = config.kubeflow
    if not (cluster.root.startswith("gs://") and cluster.mysql):
        raise UsageError(
            f"kubeflow.root is {cluster.root}, but Vertex AI mounts no volume. "
            "Set it to gs://BUCKET/DIRECTORY."
        )
    if not cluster.mysql.uses_secret_manager:
        raise UsageError(
            f"kubeflow.mysql.secret is {cluster.mysql.secret}, but Vertex AI has no Kubernetes "
            "Secrets. Set it to a secret in Secret Manager: projects/PROJECT/secrets/NAME."
        )
    if "host" not in cluster.mysql.model_fields_set:
        raise UsageError("kubeflow.mysql.host is missing. Set it to the MySQL server's address.")
    pods = {"pod": cluster.pod} | {f"nodes.{name}": pod for name, pod in cluster.nodes.items()}
    keys = [k for k in KUBERNETES_KEYS if k in cluster.model_fields_set and getattr(cluster, k)]
    keys += [f"{name}.tolerations" for name, pod in pods.items() if pod.tolerations]
    if keys:
        raise UsageError(f"kubeflow.{keys[0]} needs Kubernetes. Remove it for Vertex AI.")
    return config.model_copy(update={"kubeflow": cluster.model_copy(update={"pvc": None})})
