"""Any model that LiteLLM reaches. The user's own client is a `litellm.Router`."""

from copy import deepcopy
from typing import Any

from toolrail.formats.wire import present
from toolrail.models.openai import ChatModel
from toolrail.spec import JsonObject
from toolrail.utils.extras import needs_extra


class LiteLLMModel(ChatModel):
    provider = "litellm"
    vendor_hosts = None

    @property
    def vendor(self) -> str:
        return self.name.partition("/")[0] if "/" in self.name else "openai"

    def connect(self) -> Any:
        with needs_extra("litellm"):
            import litellm
        return litellm

    @staticmethod
    async def disconnect(client: Any) -> None:
        """LiteLLM's connections are the whole process's, not ours to close."""

    async def send(self, client: Any, body: JsonObject) -> Any:
        # LiteLLM rewrites messages and schemas in place, and ours are shared.
        copies = {key: deepcopy(body[key]) for key in ("messages", "tools") if key in body}
        address = present({"api_base": self.base_url, "api_key": self.api_key})
        retries = {} if client is self.users_client else {"max_retries": 0}
        return await client.acompletion(**(retries | body | copies | address))
