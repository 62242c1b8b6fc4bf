import os
import signal

# Before any SDK is imported: no metadata service, no price list, no telemetry.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
)

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.clocks"]
