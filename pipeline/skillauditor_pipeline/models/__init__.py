"""The model client and prompt handling that the model stages share (docs/models.md)."""

from skillauditor_pipeline.models.context import PromptContext
from skillauditor_pipeline.models.messages import ModelFailure, stage_of
from skillauditor_pipeline.models.model import Model, Session

__all__ = ["Model", "ModelFailure", "PromptContext", "Session", "stage_of"]
