"""Models for tests: scripted, recorded and replayed. And evals, which test a real one."""

from toolrail.testing.evals import EvalFailure, EvalReport, evaluate
from toolrail.testing.recording import RecordingModel, ReplayModel
from toolrail.testing.scripted import ScriptedModel

__all__ = ["EvalFailure", "EvalReport", "RecordingModel", "ReplayModel", "ScriptedModel", "evaluate"]
