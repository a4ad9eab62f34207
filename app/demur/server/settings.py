"""Reads the service's settings, each from an environment variable that starts with DEMUR_.

The server and the commands both get them from `load_settings`.
"""

import re

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, SettingsConfigDict

from demur.engine.in_process import Engine
from demur.errors import ConfigurationError, excerpt
from demur.scoring.runtime import DEVICE_PATTERN

# A host as people write it, of which only the name counts.
_HOST = re.compile(r"(?:https?://)?(?P<name>(?:\*\.)?[\w-]+(?:\.[\w-]+)*)\.?(?::\d+)?/?", re.ASCII)
_SERVER_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?(?:[/?][!-~]*)?", re.IGNORECASE)
_IPV6_ADDRESS = re.compile(r"\[?[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(?:\](?::\d+)?)?")


def _default_database_url() -> str:
    return f"sqlite:///{user_data_path('demur', appauthor=False) / 'demur.sqlite3'}"


class Settings(BaseSettings):
    """Holds the settings. The field `max_jobs` is read from DEMUR_MAX_JOBS, and so on."""

    model_config = SettingsConfigDict(env_prefix="DEMUR_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(default_factory=_default_database_url, repr=False)
    # auto uses a GPU only for a text model. Naming a device that is absent fails at start.
    device: str = Field(default="auto", pattern=DEVICE_PATTERN)
    # Bearer keys: the first allows everything, the second scoring and reading, and the third labelling.
    api_key: SecretStr | None = None
    score_key: SecretStr | None = None
    label_key: SecretStr | None = None
    max_body_mb: float = Field(default=256, gt=0, allow_inf_nan=False)
    # The bodies and replies that one worker holds at once; by default, two of the largest.
    max_in_flight_mb: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    # Jobs of one sort that may run or wait in a worker. One more gets 429.
    max_jobs: int = Field(default=32, ge=1)
    job_timeout_s: float = Field(default=600, gt=0, allow_inf_nan=False)
    # What a helper may hold, with the worker's copy of its reply. The default suits 4 GiB for the two.
    job_memory_mb: float = Field(default=2048, gt=0, allow_inf_nan=False)
    # The longest pause in sending a request, or in taking its reply.
    upload_timeout_s: float = Field(default=10, gt=0, allow_inf_nan=False)
    # For torch, in each process. More speed up text models, and take cores from other requests.
    threads: int = Field(default=1, ge=1, le=1024)
    # Each worker's helpers for large jobs. With 0 those run in threads, and hold up small calls.
    job_processes: int = Field(default=1, ge=0, le=64)
    helper_idle_s: float = Field(default=10, gt=0, allow_inf_nan=False)
    # Text models, each a folder or a hub name. Naming one is what allows it to be downloaded.
    embedding_model: str | None = None
    nli_model: str | None = None
    # The gateway: an OpenAI-compatible server's /v1, and another to which abstentions are put.
    upstream_url: str | None = Field(default=None, repr=False)
    upstream_key: SecretStr | None = None
    fallback_url: str | None = Field(default=None, repr=False)
    fallback_model: str | None = None
    fallback_key: SecretStr | None = None
    abstain_text: str = "I am not sure enough to answer that."
    # For all of a call to either, and for its reply.
    upstream_timeout_s: float = Field(default=600, gt=0, allow_inf_nan=False)
    upstream_max_mb: float = Field(default=32, gt=0, allow_inf_nan=False)
    # The address to listen on.
    host: str = "127.0.0.1"
    # The names that a server with no key answers as, besides localhost, IP addresses and `host`.
    allowed_hosts: str = "demur"

    @field_validator("allowed_hosts")
    @classmethod
    def _read_host_names(cls, given: str) -> str:
        """Return the bare names with commas between them, without any quotes, spaces, scheme or port."""
        names = []
        for entry in re.findall(r"""[^\s,"']+""", given.lower()):
            if host := _HOST.fullmatch(entry):
                names.append(host["name"])
            elif not _IPV6_ADDRESS.fullmatch(entry):  # which needs no listing
                raise PydanticCustomError(
                    "host",
                    "'{entry}' is no host name. List names with commas, as in demur,*.example.com",
                    {"entry": excerpt(entry)},
                )
        return ",".join(names)

    @field_validator("upstream_url", "fallback_url")
    @classmethod
    def _read_server_url(cls, given: str | None) -> str | None:
        """Return a server's base URL without the spaces around it, and refuse anything else."""
        if given is None:
            return None
        url = given.strip()
        if not _SERVER_URL.fullmatch(url):
            raise PydanticCustomError(
                "url",
                "must be a server's base URL with no user or password, such as http://127.0.0.1:8080/v1",
            )
        return url

    @field_validator("upstream_key", "fallback_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        """Refuse a key that cannot be sent in an HTTP header."""
        if key is not None and not re.fullmatch(r"\s*[!-~]+\s*", key.get_secret_value()):
            raise PydanticCustomError("key", "must be the key alone, in ASCII and with no space in it")
        return key

    @field_validator("fallback_model")
    @classmethod
    def _goes_with_a_url(cls, model: str | None, known: ValidationInfo) -> str | None:
        """Refuse a fallback's model without its URL, or its URL without its model."""
        if "fallback_url" not in known.data:  # it is invalid, and has its own error
            return model
        has_url = known.data["fallback_url"] is not None
        has_model = model is not None
        if has_url != has_model:
            raise PydanticCustomError("fallback", "must be set with DEMUR_FALLBACK_URL, and only with it")
        return model

    @property
    def has_keys(self) -> bool:
        """Whether callers must send a key."""
        return bool(self.api_key or self.score_key or self.label_key)

    @property
    def has_text_models(self) -> bool:
        """Whether an embedding model or an entailment model is named."""
        return bool(self.embedding_model or self.nli_model)

    @property
    def max_body_bytes(self) -> int:
        """The size of the largest body that is taken."""
        return int(self.max_body_mb * 2**20)

    @property
    def max_in_flight_bytes(self) -> int:
        """The bytes that a worker's requests may hold at once. The largest body always fits."""
        megabytes = self.max_in_flight_mb or 2 * self.max_body_mb
        return max(self.max_body_bytes, int(megabytes * 2**20))

    def engine(self) -> Engine:
        """Open an engine with this store, device and text models."""
        return Engine(
            self.database_url,
            device=self.device,
            embedding_model=self.embedding_model,
            nli_model=self.nli_model,
        )


def load_settings() -> Settings:
    """Read the settings from the environment, and refuse a bad one by the name of its variable."""
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigurationError(f"DEMUR_{str(fault['loc'][0]).upper()}: {fault['msg']}.") from None
