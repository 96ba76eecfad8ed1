"""Translating between Vercel's network policies, and our network settings and secrets."""

from collections import defaultdict
from typing import Any, Literal, Self

from pydantic import Field, IPvAnyNetwork, field_validator, model_validator

from ...models import SandboxInfo
from ...models.destinations import Rule
from ..translation.calls import Body, Refused
from ..translation.options import Transform, header_secrets

EVERY_DOMAIN = "*"


class _Rule(Body):
    transform: list[Transform] = []
    match: Refused = None
    forward_url: Refused = Field(None, alias="forwardURL")
    response: Refused = None


class _Injection(Transform):
    domain: str
    match: Refused = None


class _Subnets(Body):
    allow: list[IPvAnyNetwork] = []
    deny: Refused = None


class Policy(Body):
    """A policy in either of Vercel's forms: with `allow` and `subnets`, or with the fields after those."""

    mode: Literal["allow-all", "deny-all", "custom"] = "custom"
    allow: dict[str, list[_Rule]] = {}
    subnets: _Subnets = _Subnets()
    allowed_domains: list[str] = []
    allowed_cidrs: list[IPvAnyNetwork] = Field([], alias="allowedCIDRs")
    denied_cidrs: Refused = Field(None, alias="deniedCIDRs")
    injection_rules: list[_Injection] = []

    @field_validator("allow", mode="before")
    @classmethod
    def _domains_without_rules(cls, given: object) -> object:
        return {str(domain): [] for domain in given} if isinstance(given, list) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mode != "custom" and self._allowed():
            raise ValueError(f"the mode `{self.mode}` takes no domains, subnets or rules")
        return self

    def network(self) -> dict[str, Any]:
        if self.mode == "allow-all" or EVERY_DOMAIN in (allowed := self._allowed()):
            return {"mode": "public"}
        return {"mode": "allowlist", "allow": allowed} if allowed else {"mode": "none"}

    def secrets(self) -> dict[str, Any]:
        rules = [
            (host, each) for host, rules in self.allow.items() for rule in rules for each in rule.transform
        ]
        return header_secrets([*rules, *((rule.domain, rule) for rule in self.injection_rules)])

    def _allowed(self) -> list[str]:
        domains = [*self.allow, *self.allowed_domains, *(rule.domain for rule in self.injection_rules)]
        return list(dict.fromkeys([*domains, *map(str, self.subnets.allow + self.allowed_cidrs)]))


def describe_policy(info: SandboxInfo) -> dict[str, Any]:
    """Describe a sandbox's policy as the SDKs read it back. The values of secrets are never in it."""
    if info.network.mode == "none":
        return {"mode": "deny-all"}
    if info.network.mode != "allowlist" and not info.secrets:
        return {"mode": "allow-all"}
    rules = [
        Rule.parse(text)
        for text in (info.network.allow if info.network.mode == "allowlist" else [EVERY_DOMAIN])
    ]
    headers = defaultdict(list)
    for secret in info.secrets.values():
        headers[secret.domain].append(secret.header)
    lists = {
        "allowedDomains": [rule.text for rule in rules if rule.name],
        "allowedCIDRs": [rule.text for rule in rules if rule.network],
        "injectionRules": [{"domain": domain, "headerNames": names} for domain, names in headers.items()],
    }
    return {"mode": "custom"} | {key: items for key, items in lists.items() if items}
