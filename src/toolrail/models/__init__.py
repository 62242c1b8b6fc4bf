"""Thin adapters over the providers' SDKs. An SDK is imported when its model is first asked."""

from toolrail.models.base import Model, Request
from toolrail.models.catalog import PROVIDERS, make_model
from toolrail.models.fallback import Fallback

__all__ = ["PROVIDERS", "Fallback", "Model", "Request", "make_model"]
