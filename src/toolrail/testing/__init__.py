"""Models for tests: scripted, recorded and replayed."""

from toolrail.testing.recording import RecordingModel, ReplayModel
from toolrail.testing.scripted import ScriptedModel

__all__ = ["RecordingModel", "ReplayModel", "ScriptedModel"]
