def verdict(claim: str, met: bool) -> bool:
    print(f"{'met' if met else 'MISSED'}: {claim}")
    return met
