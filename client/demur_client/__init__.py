"""The Python client for Demur. It takes NumPy arrays and torch tensors, and never imports torch.

Start with `Client` or `AsyncClient`, which have a method for each route. `Client.monitor` watches a robot's
episodes, and `Cascade` falls back to another model where Demur abstains. `mc_dropout`, `detection_images`
and `noise_study` help to get a model's outputs into the form that Demur scores.
"""

from demur_client.cascade import Cascade, Outcome
from demur_client.clients import AsyncClient, Client
from demur_client.detections import detection_images
from demur_client.dropout import mc_dropout
from demur_client.errors import (
    AccessError,
    ApiError,
    DeadlineError,
    DemurError,
    EncodingError,
    InvalidRequestError,
    MisfitError,
    NotFoundError,
    TransportError,
    UnavailableError,
)
from demur_client.monitor import AsyncEpisodeMonitor, EpisodeMonitor
from demur_client.noise import NoiseStudy, noise_study
from demur_client.results import (
    Audit,
    AuditItem,
    Calibration,
    Decision,
    Evaluation,
    Feedback,
    Labels,
    ShiftCheck,
    Status,
    UQResult,
)

__all__ = [
    "AccessError",
    "ApiError",
    "AsyncClient",
    "AsyncEpisodeMonitor",
    "Audit",
    "AuditItem",
    "Calibration",
    "Cascade",
    "Client",
    "DeadlineError",
    "Decision",
    "DemurError",
    "EncodingError",
    "EpisodeMonitor",
    "Evaluation",
    "Feedback",
    "InvalidRequestError",
    "Labels",
    "MisfitError",
    "NoiseStudy",
    "NotFoundError",
    "Outcome",
    "ShiftCheck",
    "Status",
    "TransportError",
    "UQResult",
    "UnavailableError",
    "detection_images",
    "mc_dropout",
    "noise_study",
]
