"""The `kubeflow` section of the config. Its defaults fit the manifests in kubeflow/manifests."""

from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from pixelrail.schema.base import Section

KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
CpuQuantity = Annotated[
    str, Field(pattern=r"^([0-9]+m|[0-9]*\.?[0-9]+)$", coerce_numbers_to_str=True)
]
MemoryQuantity = Annotated[str, Field(pattern=r"^[0-9]+[MGT]i?$")]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
SecretKey = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]*/[A-Za-z0-9._-]+$")]  # NAME/KEY
SecretManagerName = Annotated[str, Field(pattern=r"^projects/[a-z0-9:.-]+/secrets/[A-Za-z0-9_-]+$")]


class Toleration(Section):
    """Lets a pod run on nodes with a taint. An omitted `value` or `effect` matches any."""

    key: Annotated[str, Field(pattern=r"^[A-Za-z0-9._/-]+$")]
    value: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$")] | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class PodConfig(Section):
    """One task's resource requests and retries. An omitted key inherits its value."""

    cpu: CpuQuantity | None = None
    memory: MemoryQuantity | None = None
    gpus: NonNegativeInt | None = None
    gpu_type: Annotated[str, Field(pattern=r"^[A-Za-z0-9._/-]+$")] | None = None
    retries: NonNegativeInt | None = None
    tolerations: tuple[Toleration, ...] | None = None

    def with_defaults(self, defaults: "PodConfig") -> "PodConfig":
        return defaults.model_copy(update={key: value for key, value in self if value is not None})


class MySqlConfig(Section):
    """The ML Metadata database. The password is in a Kubernetes Secret or Secret Manager."""

    host: KubernetesName = "pixelrail-mysql"
    port: Annotated[int, Field(ge=1, le=65535)] = 3306
    user: Identifier = "pixelrail"
    database: Identifier = "pixelrail"
    secret: KubernetesName | SecretManagerName = "pixelrail-mysql"

    @property
    def uses_secret_manager(self) -> bool:
        return "/" in self.secret

    @property
    def url(self) -> str:
        return f"mysql://{self.user}@{self.host}:{self.port}/{self.database}"


class KubeflowConfig(Section):
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")] = "pixelrail"
    root: str = "/mnt/pixelrail/out"
    pvc: KubernetesName | None = "pixelrail"
    mount: Annotated[str, Field(pattern=r"^/")] = "/mnt/pixelrail"
    mysql: MySqlConfig | None = MySqlConfig()
    pod: PodConfig = PodConfig()
    nodes: dict[str, PodConfig] = {}  # noqa: RUF012
    env: dict[VariableName, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}  # noqa: RUF012
    secret_env: dict[VariableName, SecretKey] = {}  # noqa: RUF012
    service_account: KubernetesName | None = None
    image_pull_secrets: tuple[KubernetesName, ...] = ()

    def is_shared(self, path: str) -> bool:
        """Return whether `path` is on storage that all pods share."""
        is_on_volume = self.pvc is not None and PurePosixPath(path).is_relative_to(self.mount)
        return is_on_volume or path.startswith("gs://")

    @model_validator(mode="after")
    def _check_root_is_shared(self) -> Self:
        if not self.is_shared(self.root):
            volume = f"a directory under mount ({self.mount})" if self.pvc else "given a pvc"
            raise ValueError(f"root ({self.root}) must be a gs:// directory, or be {volume}")
        if self.root.startswith("gs://") and self.mysql is None:
            raise ValueError("a gs:// root cannot hold SQLite, so mysql cannot be null")
        return self
