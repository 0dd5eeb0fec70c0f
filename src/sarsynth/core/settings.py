"""Service settings, read from `SARSYNTH_*` environment variables."""

from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """One field per environment variable; see docs/deployment.md. An empty variable is unset.

    Raises `pydantic.ValidationError` for a value of the wrong type or out of range.
    """

    model_config = SettingsConfigDict(env_prefix="SARSYNTH_", env_ignore_empty=True)

    home: Path = Path("~/.sarsynth")
    # Without these URLs, the database, the broker and the stored files are under `home`.
    database_url: str | None = None
    broker_url: str | None = None
    storage_url: str | None = None
    device: str | None = None
    # A running job is requeued when its worker has not renewed the lease for this long.
    lease_seconds: float = Field(30, ge=1)
    # Minimum interval between two checkpoints of a job.
    checkpoint_seconds: float = Field(30, gt=0)
    # A job's worker is replaced after this long with no progress report and no CPU use,
    idle_timeout_seconds: float = Field(600, ge=2)
    # or after this long with no progress report, whatever its CPU use.
    progress_timeout_seconds: float = Field(6 * 3600, ge=2)
    # Quotas, per owner.
    max_active_jobs: int = Field(1000, ge=1)
    max_storage_gb: float = Field(1000, gt=0)

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    def with_private_broker(self) -> Settings:
        """Return a copy with an in-memory broker, for the embedded service of a CLI command.

        That service's worker polls the database for the command's job, so it would never consume
        messages that were sent to a shared broker.
        """
        return self.model_copy(update={"broker_url": "memory://localhost"})

    @property
    def devices(self) -> list[str]:
        """The torch devices listed in `device`. A training uses all, any other job the first."""
        return (self.device or "").replace(",", " ").split()

    @property
    def pretrained_directory(self) -> Path:
        """The directory of the Stable Diffusion checkpoints that the operator provides."""
        return self.home / "checkpoints"

    @property
    def detectors_directory(self) -> Path:
        """The directory of the detector architectures that the operator provides."""
        return self.home / "detectors"

    @property
    def scorer_cache_directory(self) -> Path:
        """The directory of cached scorer states. The code that writes to it creates it."""
        return self.home / "scorer-cache"
