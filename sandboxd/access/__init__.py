"""Limited tokens, and the audit trail of what was done with each token."""

from .audit import AuditTrail
from .tokens import OPERATOR_GRANT as OPERATOR_GRANT
from .tokens import TOKEN_FORM, Tokens

__all__ = ["TOKEN_FORM", "AuditTrail", "Tokens"]
