from typing import Literal

from policies.api.settings import Section


class DynMemory(Section):
    policy: Literal["fssr"] = "fssr"
    """Fast suppression, slow recovery: the only policy."""
