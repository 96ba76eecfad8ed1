"""The tokens that an operator hands out, and the trail of who changed what."""

from .audit import AuditTrail
from .tokens import TOKEN_FORM, Tokens

__all__ = ["TOKEN_FORM", "AuditTrail", "Tokens"]
