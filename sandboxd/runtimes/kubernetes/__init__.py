from .pods import Options
from .runtime import KubernetesRuntime

__all__ = ["KubernetesRuntime", "Options"]
